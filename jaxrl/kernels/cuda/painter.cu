// Paints Procgen's frames, to the same bits as envs/procgen/engine/painter.py, which explains the terms.
//
// A thread paints a pixel, and a warp looks only at the sprites that reach its rows. The arguments
// are those of native/painter.cc. Every index is clamped, so no state can make it stray.
#define INLINE DEVICE
#include "../native/scene.h"

namespace {

DEVICE int within(uint32_t index, int count) { return index < uint32_t(count) ? index : 0; }
DEVICE int clamped(int index, int count) { return index < 0 ? 0 : index < count ? index : count - 1; }

// An array with a part for each frame.
template <class Element>
struct Parts {
  const Element* all;
  int size, last_axis;

  template <class Buffer>
  Parts(Buffer buffer, int64_t frames)
      : all(buffer.typed_data()), size(buffer.element_count() / frames), last_axis(buffer.dimensions().back()) {}
  DEVICE const Element* own() const { return all + int64_t(blockIdx.x) * size; }
};

struct Painter {
  static constexpr int kThreads = 256;
  struct Shared {};

  const Colour* texels;
  int texel_count, side;
  Parts<int32_t> backdrop, cells, taps, sprites, beneath;
  Parts<Colour> marks, gauges;
  uint8_t* frames;

  DEVICE Colour texel(uint32_t index) const { return texels[within(index, texel_count)]; }

  DEVICE void operator()(Shared&) const {
    // Threads past the last pixel still vote.
    const int wanted = blockIdx.y * kThreads + threadIdx.x, pixel = within(wanted, side * side);
    const int y = pixel / side, x = pixel % side;
    Colour colour = texel(uint32_t(backdrop.own()[y]) + backdrop.own()[side + x]);
    colour = with_sprites(colour, beneath, y, x);
    if (cells.size) colour = with_tiles(colour, y, x);
    if (marks.size) colour = over(colour, marks.own()[pixel]);
    colour = with_sprites(colour, sprites, y, x);
    if (gauges.size) colour = over(colour, gauges.own()[pixel]);
    if (pixel == wanted)
      UNROLL for (int i = 0; i < 3; ++i) frames[(int64_t(blockIdx.x) * side * side + pixel) * 3 + i] = colour >> 8 * i;
  }

  // Tiles overlap, so a pixel may lie under four.
  DEVICE Colour with_tiles(Colour colour, int y, int x) const {
    const int across = cells.last_axis, tap_size = taps.size / 4, sizes = tap_size / side - 1;
    UNROLL for (int i = 0; i < 4; ++i) {
      const int32_t *row = taps.own() + i % 2 * tap_size + y, *column = taps.own() + (2 + i / 2) * tap_size + x;
      const int place = clamped(*row, across) * across + clamped(*column, across);
      const int part = (1 + within(cells.own()[across * across + place], sizes)) * side;
      colour = over(colour, texel(uint32_t(cells.own()[place]) + row[part] + column[part]));
    }
    return colour;
  }

  DEVICE Colour with_sprites(Colour colour, const Parts<int32_t>& table, int y, int x) const {
    const int count = table.last_axis, warp_start = blockIdx.y * kThreads + threadIdx.x / 32 * 32;
    const int first_row = warp_start / side, last_row = (warp_start + 31) / side;
    auto field = [&](int sprite, Field name) { return table.own()[name * count + sprite]; };
    for (int layer = 0; layer < 2; ++layer)
      for (int first = 0; first < count; first += 32) {
        const int own = first + threadIdx.x % 32, read = within(own, count);
        const bool reaches = (field(read, kTop) <= last_row) & (field(read, kBottom) > first_row);
        for (uint32_t votes = votes_of_warp(reaches & (own < count) & (field(read, kLayer) == layer)); votes; votes &= votes - 1) {
          int32_t s[kFields];
          UNROLL for (int name = 0; name < kFields; ++name) s[name] = field(first + lowest_bit(votes), Field(name));
          const uint32_t dx = x - s[kLeft], dy = y - s[kTop];
          const uint32_t u = int32_t(s[kU] + s[kDuDx] * dx + s[kDuDy] * dy) >> 16;
          const uint32_t v = int32_t(s[kV] + s[kDvDx] * dx + s[kDvDy] * dy) >> 16;
          const bool in_box = x >= s[kLeft] && x < s[kRight] && y >= s[kTop] && y < s[kBottom];
          if (in_box && u < uint32_t(s[kWidth]) && v < uint32_t(s[kHeight]))
            colour = over(colour, scaled(texel(s[kOffset] + v * s[kWidth] + u), s[kOpacity]));
        }
      }
    return colour;
  }
};

ffi::Error forward(Stream stream, Colours texels, Numbers backdrop, Numbers cells, Numbers taps, Numbers sprites,
                   Numbers beneath, Colours marks, Colours gauges, ffi::ResultBuffer<ffi::U8> frames) {
  const int side = backdrop.dimensions().back();
  const int64_t count = backdrop.element_count() / (2 * side);
  if (!count) return ffi::Error::Success();
  return launch(stream, count, (side * side + Painter::kThreads - 1) / Painter::kThreads,
                Painter{texels.typed_data(), int(texels.element_count()), side, {backdrop, count}, {cells, count}, {taps, count},
                        {sprites, count}, {beneath, count}, {marks, count}, {gauges, count}, frames->typed_data()});
}

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(painter_forward, forward,
                              ffi::Ffi::Bind()
                                  .Ctx<StreamOfCall>()
                                  .Arg<Colours>()
                                  .Arg<Numbers>()
                                  .Arg<Numbers>()
                                  .Arg<Numbers>()
                                  .Arg<Numbers>()
                                  .Arg<Numbers>()
                                  .Arg<Colours>()
                                  .Arg<Colours>()
                                  .Ret<ffi::Buffer<ffi::U8>>(),
                              {ffi::Traits::kCmdBufferCompatible});

#pragma GCC visibility pop
