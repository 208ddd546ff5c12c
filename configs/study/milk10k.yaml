# Train on HAM10000, and test on MILK10k's dermoscopy by tone class (0 is darkest).
# Sized for two CPU cores: on a GPU, drop limit and sample, and raise size and epochs.
data: ham10000
train:
  task: binary
  limit: 2400
  sample: malignancy
  size: 64
  epochs: 5
  batch_size: 32
  val_share: 0.1
  test_share: 0.2
  restyle: false
seeds: [0, 1, 2]
control: jitter
arms:
  jitter: {colour: jitter}
  none: {colour: none}
  tone: {}
  consistency: {consistency: 1}
tests:
  # The docs' sample of real skin was cut from one of these lesions, so it is left out.
  classes-0-1: {data: milk10k, where: [modality=dermoscopic, "skin_tone_class=0,1", lesion_id!=IL_7167860], by: skin_tone_class}
  classes-2-5: {data: milk10k, where: [modality=dermoscopic, "skin_tone_class=2,3,4,5"], by: skin_tone_class}
  light: {}
