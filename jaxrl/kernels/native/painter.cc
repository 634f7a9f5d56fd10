// Paints Procgen's frames, to the same bits as envs/procgen/engine/painter.py, which explains the terms.
//
// It reads only the texels that show. Every index is clamped, so no state can make it stray.
#include <vector>

#include "simd.h"
#include "threads.h"
// It needs both of those.
#include "scene.h"

namespace {

constexpr int64_t kFramesInTask = 16;

INLINE void blend(Colour* __restrict below, const Colour* __restrict above, int64_t count) {
  for (int64_t i = 0; i < count; ++i) below[i] = over(below[i], above[i]);
}

// Each pixel's fourth byte is overwritten by the next.
INLINE void drop_alpha(const Colour* colours, uint8_t* bytes, int64_t count) {
  _Pragma("GCC unroll 8") for (int64_t i = 0; i < count - 1; ++i) store(bytes + 3 * i, colours[i]);
  std::memcpy(bytes + 3 * (count - 1), colours + count - 1, 3);
}

struct Art {
  const Colour* texels;
  uint32_t count;

  INLINE Colour operator[](uint32_t index) const { return texels[index < count ? index : 0]; }

  // Turns indices into colours. With no branch among the reads, many wait for memory at once.
  INLINE void fetch(uint32_t* __restrict values, int64_t length) const {
    for (int64_t i = 0; i < length; ++i) values[i] = values[i] < count ? values[i] : 0;
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < length; ++i) values[i] = texels[values[i]];
  }
};

struct Sprites {
  const int32_t* table;  // [field, sprite]
  int64_t count;
};

enum Tap { kEarlierRow, kLaterRow, kEarlierColumn, kLaterColumn };

struct Tiles {
  const int32_t *cells, *taps;  // [offset or size, y, x] and [tap, its cell and then each size, pixel]
  int64_t across, sizes, side;

  int64_t cell(Tap tap, int64_t pixel) const {
    return std::clamp<int64_t>(taps[tap * (1 + sizes) * side + pixel], 0, across - 1);
  }
  uint32_t size(int64_t place) const { return uint32_t(cells[across * across + place]) < sizes ? cells[across * across + place] : 0; }
  uint32_t part(Tap tap, int64_t size, int64_t pixel) const { return taps[(tap * (1 + sizes) + 1 + size) * side + pixel]; }

  bool reaches(Tap tap, int64_t pixel) const {
    for (int64_t size = 0; size < sizes; ++size)
      if (int32_t(part(tap, size, pixel)) >= 0) return true;
    return false;
  }
};

struct Scene {
  const int32_t* backdrop;  // [rows or columns, pixel]
  Tiles tiles;
  Sprites sprites, beneath;
  const Colour *marks, *gauges;
};

class Painter {
 public:
  Painter(Art art, int64_t side) : art(art), side(side), canvas(side * side), top(side * side), line(side) {}

  void paint(const Scene& scene, uint8_t* frame) {
    const int64_t pixels = side * side;
    const bool tiled = scene.tiles.across;
    if (tiled) find_top_tiles(scene.tiles);
    lay_backdrop(scene.backdrop);
    add_sprites(scene.beneath);
    if (tiled) add_lower_tiles(scene.tiles), blend(canvas.data(), top.data(), pixels);
    if (scene.marks) blend(canvas.data(), scene.marks, pixels);
    add_sprites(scene.sprites);
    if (scene.gauges) blend(canvas.data(), scene.gauges, pixels);
    drop_alpha(canvas.data(), frame, pixels);
  }

 private:
  void find_top_tiles(const Tiles tiles) {
    starts.resize(tiles.across * side), sizes.resize(tiles.across * side);
    for (int64_t x = 0; x < side; ++x)
      for (int64_t row = 0, place = tiles.cell(kLaterColumn, x); row < tiles.across; ++row, place += tiles.across) {
        const uint32_t size = sizes[row * side + x] = tiles.size(place);
        starts[row * side + x] = tiles.cells[place] + tiles.part(kLaterColumn, size, x);
      }
    for (int64_t y = 0; y < side; ++y) index_row(tiles, kLaterRow, y, &top[y * side]);
    art.fetch(top.data(), side * side);
  }

  INLINE void index_row(const Tiles& tiles, Tap tap, int64_t y, uint32_t* __restrict indices) const {
    const int64_t first = tiles.cell(tap, y) * side;
    const uint32_t *own_starts = &starts[first], *own_sizes = &sizes[first];
    for (uint32_t size = 0; size < tiles.sizes; ++size) {
      const uint32_t part = tiles.part(tap, size, y);
      for (int64_t x = 0; x < side; ++x) {
        const uint32_t index = own_starts[x] + part, other = indices[x];
        indices[x] = own_sizes[x] == size ? index : other;
      }
    }
  }

  void lay_backdrop(const int32_t* backdrop) {
    for (int64_t y = 0; y < side; ++y) {
      uint32_t* __restrict indices = &canvas[y * side];
      const Colour* hiding = &top[y * side];
      for (int64_t x = 0; x < side; ++x) indices[x] = (uint32_t(backdrop[y]) + backdrop[side + x]) * (hiding[x] >> 24 != 255);
    }
    art.fetch(canvas.data(), side * side);
  }

  // Tiles overlap, so a few rows and columns of pixels lie under more than one.
  void add_lower_tiles(const Tiles tiles) {
    for (Tap tap : {kEarlierRow, kLaterRow}) {
      rows.clear();
      for (int64_t y = 0; y < side; ++y)
        if (tiles.reaches(tap, y)) rows.push_back(y);
      for (int64_t x = 0; x < side; ++x) {
        if (!tiles.reaches(kEarlierColumn, x)) continue;
        for (int64_t y : rows) {
          const int64_t place = tiles.cell(tap, y) * tiles.across + tiles.cell(kEarlierColumn, x), size = tiles.size(place);
          const uint32_t index = tiles.cells[place] + tiles.part(kEarlierColumn, size, x) + tiles.part(tap, size, y);
          canvas[y * side + x] = over(canvas[y * side + x], art[index]);
        }
      }
    }
    for (int64_t y = 0; y < side; ++y) {
      if (!tiles.reaches(kEarlierRow, y)) continue;
      index_row(tiles, kEarlierRow, y, line.data());
      art.fetch(line.data(), side);
      blend(&canvas[y * side], line.data(), side);
    }
  }

  void add_sprites(const Sprites sprites) {
    for (int layer : {0, 1})
      for (int64_t i = 0; i < sprites.count; ++i) {
        if (sprites.table[i] != layer) continue;
        int32_t sprite[kFields];
        for (int field = 0; field < kFields; ++field) sprite[field] = sprites.table[field * sprites.count + i];
        add_sprite(sprite);
      }
  }

  void add_sprite(const int32_t (&s)[kFields]) {
    auto bound = [&](Field edge) { return std::clamp<int64_t>(s[edge], 0, side); };
    const int64_t left = bound(kLeft), pixels = bound(kRight) - left;
    for (int64_t y = bound(kTop); pixels > 0 && y < bound(kBottom); ++y) {
      const int64_t dx = left - s[kLeft], dy = y - s[kTop];
      uint32_t u = s[kU] + s[kDuDx] * dx + s[kDuDy] * dy, v = s[kV] + s[kDvDx] * dx + s[kDvDy] * dy;
      Colour* __restrict colours = line.data();
      for (int64_t x = 0; x < pixels; ++x, u += s[kDuDx], v += s[kDvDx]) {
        const uint32_t column = int32_t(u) >> 16, row = int32_t(v) >> 16;
        const bool inside = (column < uint32_t(s[kWidth])) & (row < uint32_t(s[kHeight]));
        colours[x] = art[(s[kOffset] + row * s[kWidth] + column) * inside];
      }
      if (s[kOpacity] != 255)
        for (int64_t x = 0; x < pixels; ++x) colours[x] = scaled(colours[x], s[kOpacity]);
      blend(&canvas[y * side + left], colours, pixels);
    }
  }

  const Art art;
  const int64_t side;
  std::vector<Colour> canvas, top, line;
  // [row of cells, pixel across], for the top tiles: a texel's index but for its row's part, and the picture's size.
  std::vector<uint32_t> starts, sizes;
  std::vector<int64_t> rows;
};

// All but the texels have the frames' leading axes. What a scene lacks is empty.
ffi::Error forward(ffi::ThreadPool pool, Colours texels, Numbers backdrop, Numbers cells, Numbers taps,
                   Numbers sprites, Numbers beneath, Colours marks, Colours gauges,
                   ffi::ResultBuffer<ffi::U8> frames) {
  const int64_t side = backdrop.dimensions().back(), count = backdrop.element_count() / (2 * side);
  parallel_for(pool, ceil_div(count, kFramesInTask), [&](int64_t task) {
    Painter painter({texels.typed_data(), uint32_t(texels.element_count())}, side);
    for (int64_t i = task * kFramesInTask; i < std::min(count, (task + 1) * kFramesInTask); ++i) {
      auto own = [=](auto& all) { return all.element_count() ? all.typed_data() + all.element_count() / count * i : nullptr; };
      auto table = [=](Numbers& all) { return Sprites{own(all), all.dimensions().back()}; };
      const int64_t sizes = taps.element_count() / count / (4 * side) - 1;
      const Tiles tiles{own(cells), own(taps), cells.dimensions().back(), sizes, side};
      painter.paint({own(backdrop), tiles, table(sprites), table(beneath), own(marks), own(gauges)}, own(*frames));
    }
  });
  return ffi::Error::Success();
}

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(painter_forward, forward,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Arg<Colours>()
                                  .Arg<Numbers>()
                                  .Arg<Numbers>()
                                  .Arg<Numbers>()
                                  .Arg<Numbers>()
                                  .Arg<Numbers>()
                                  .Arg<Colours>()
                                  .Arg<Colours>()
                                  .Ret<ffi::Buffer<ffi::U8>>());

#pragma GCC visibility pop
