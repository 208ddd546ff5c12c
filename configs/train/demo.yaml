# Small enough for two CPU cores. `phototype demo` uses it.
model: efficientnet_b0
task: binary
size: 96
epochs: 15
