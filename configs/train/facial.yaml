# The five facial conditions (acne, spots, blackheads, dark_circles, clean) from class folders, with our recipe.
model: efficientnet_b0
task: one-vs-rest
