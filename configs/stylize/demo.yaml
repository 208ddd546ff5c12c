# Small enough for two CPU cores. `phototype demo` uses it.
backbone: vgg16
size: 96
steps: 6
