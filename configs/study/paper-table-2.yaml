# The style-transfer paper's Table 2: B0 and B1 on 140 originals and on PhotoVI BS, one run each.
data: ham10000
train: {config: paper, limit: 140, sample: malignancy}
seeds: [0]
read_at: [30, 100, 500, 1000, 1500, 2000, 5000]
arms:
  b0-originals: {}
  b0-VI: {stylize: &photovi {phototypes: [VI]}, where: [phototype_source=synthetic]}
  b1-originals: {model: efficientnet_b1}
  b1-VI: {model: efficientnet_b1, stylize: *photovi, where: [phototype_source=synthetic]}
tests:
  # 14 images decide little, so the same models also meet a large set. Rows of lesions that they saw are left out.
  validation: {split: val, restyle: true, phototypes: [VI]}
  held-out: {data: ham10000, limit: 2000, sample: malignancy, restyle: true, phototypes: [VI]}
