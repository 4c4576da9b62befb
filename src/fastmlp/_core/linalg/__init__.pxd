# Matrices, their products and element-wise maths.
