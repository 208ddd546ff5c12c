# When some real dark skin is in training: every image is tested once, by cross-validation.
# Sized for two CPU cores: on a GPU, raise size, epochs and folds, and add seeds.
data: fitzpatrick17k
train: {where: ["phototype=I,II,III,IV,V,VI"], folds: 2, size: 64, epochs: 8, batch_size: 32, val_share: 0.1}
seeds: [0]
control: jitter
arms:
  jitter: {colour: jitter}
  balanced: {colour: jitter, balance: phototype}
  group-dro: {colour: jitter, group_dro: true}
tests:
  V-VI: {where: ["phototype=V,VI"]}
  III-IV: {where: ["phototype=III,IV"]}
  light: {where: ["phototype=I,II"]}
