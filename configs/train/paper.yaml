# The style-transfer paper's classifier: malignant against benign, split 90/10, plain fine-tuning.
# It gives no rate or batch size; these are Keras's defaults. Add --model efficientnet_b1 for its second model.
model: efficientnet_b0
task: binary
epochs: 100
val_share: 0.1
test_share: 0
batch_size: 32
learning_rate: 0.001
weight_decay: 0
schedule: constant
select: last
averaging: false
balance: none
geometry: false
colour: none
flips: none
restyle: false
