# The AI-Skin paper's lenet5: a model for each facial condition against the rest, sampled 1:1, split 85/15.
# Its "iterations" are read as epochs. Its optimiser is not stated.
model: lenet5
task: one-vs-rest
size: 228
batch_size: 64
epochs: 150
learning_rate: 0.001
dropout: 0.6
val_share: 0.1
test_share: 0.15
schedule: constant
select: last
averaging: false
geometry: false
colour: none
flips: none
