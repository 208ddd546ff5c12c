# The style-transfer paper's PhotoVI BS set: 70 malignant and 70 benign images restyled to VI, split 90/10.
limit: 140
sample: malignancy
phototypes: [VI]
val_share: 0.1
test_share: 0
