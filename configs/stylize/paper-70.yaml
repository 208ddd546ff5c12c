# The style-transfer paper's scored set: ten images of each diagnosis, in six phototypes.
# report.html gives SSIM and KL by diagnosis and phototype.
limit: 70
sample: equal
ssim_window: blocks
