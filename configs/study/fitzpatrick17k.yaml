# Train on light skin, and test on real darker skin. Sized for two CPU cores: on a GPU, raise size and epochs.
data: fitzpatrick17k
train: {where: ["phototype=I,II"], size: 64, epochs: 10, batch_size: 32, val_share: 0.1}
seeds: [0, 1, 2]
control: jitter
arms:
  jitter: {colour: jitter}
  none: {colour: none}
  tone: {}
  consistency: {consistency: 1}
tests:
  V-VI: {data: fitzpatrick17k, where: ["phototype=V,VI"]}
  III-IV: {data: fitzpatrick17k, where: ["phototype=III,IV"]}
  light: {}
