// Runs the trunk without XLA and prints its output and gradient, so that a build for another
// processor can be checked under an emulator.
#include <cstdio>
#include <memory>
#include <vector>

#include "trunk.h"

template <int H, int W, int C, int...>
constexpr int kPixels = H * W * C;

int main() {
  uint32_t state = 1;
  auto next = [&] { return (state = state * 1664525 + 1013904223) >> 24; };
  std::vector<float> weights(Trunk::kWeights), gradient(Trunk::kWeights);
  std::vector<float> output(Trunk::kOutputs), cotangent(Trunk::kOutputs);
  std::vector<uint8_t> image(kPixels<SHAPE>);
  for (auto& x : weights) x = (next() - 127.5f) / 1024;
  for (auto& x : cotangent) x = (next() - 127.5f) / 128;
  for (auto& x : image) x = next();

  auto own = std::make_unique<Workspace>();
  auto filters = std::make_unique<Trunk::Filters>();
  Trunk::pack(weights.data(), false, *filters);
  read_image(image.data(), own->tape.input.output);
  Trunk::run(*filters, own->tape, own->scratch, output.data());
  Trunk::pack(weights.data(), true, *filters);
  Trunk::backward(*filters, own->tape, own->scratch, cotangent.data(), gradient.data(), own->buffer);
  Trunk::finish(own->scratch, gradient.data());
  for (auto& values : {output, gradient}) {
    for (float x : values) std::printf("%.9g ", x);
    std::puts("");
  }
}
