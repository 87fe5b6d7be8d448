func.func @main(%x: tensor<64x96xf32>, %w1: tensor<96x96xf32>, %w2: tensor<96x96xf32>) -> tensor<64x96xf32> {
  %0 = call @layer(%x, %w1) : (tensor<64x96xf32>, tensor<96x96xf32>) -> tensor<64x96xf32>
  %1 = call @layer(%0, %w2) : (tensor<64x96xf32>, tensor<96x96xf32>) -> tensor<64x96xf32>
  return %1 : tensor<64x96xf32>
}
func.func private @layer(%x: tensor<64x96xf32>, %w: tensor<96x96xf32>) -> tensor<64x96xf32> {
  %0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [1] : (tensor<64x96xf32>, tensor<96x96xf32>) -> tensor<64x96xf32>
  %one = stablehlo.constant dense<1.0> : tensor<64x96xf32>
  %1 = stablehlo.multiply %0, %one : tensor<64x96xf32>
  %2 = stablehlo.tanh %1 : tensor<64x96xf32>
  return %2 : tensor<64x96xf32>
}
