# The style-transfer paper's Table 1, as written. It leaves the image as it was: see docs/methods.md.
recipe: paper
backbone: vgg19
size: 512
steps: 50
optimizer: sgd
learning_rate: 0.01
alpha: 1.0
beta: 0.0001
ssim_window: blocks
