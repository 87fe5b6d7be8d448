// How the kernel of scan.cuh divides an array among its threads. The host and the device both compile this.
#pragma once

namespace hlofarm::kernels {

// The array is [outer, length, inner]. A team of threads takes a tile of one line. A block holds the teams of `columns`
// neighbouring lines along `inner` and, if it has room, those of further lines along `outer`.
struct ScanLayout {
  static constexpr int kThreads = 256;
  static constexpr int kFanOutBits = 5;
  static constexpr int kFanOut = 1 << kFanOutBits;  // The children of a node in the tree of tiles.

  long long outer;
  long long length;
  long long inner;
  bool backward;
  int columns;  // This and `team` are powers of two.
  int team;
  int run;     // The neighbouring elements that a thread loads at once.
  int rounds;  // The runs that it takes.

  // A line gets several tiles only if a whole block, with `elements` of `width` bytes in each thread, cannot hold it.
  static constexpr ScanLayout Choose(long long outer, long long length, long long inner, bool backward, int width,
                                     int elements) {
    constexpr int kWidestLoadBytes = 16;
    constexpr int kLongestRun = 8;
    constexpr int kUsualRounds = 4;
    ScanLayout layout{outer, length, inner, backward, 1, 1, 1, 1};
    while (layout.columns < kLanesOfWarp && layout.columns < inner) layout.columns *= 2;
    while (inner == 1 && layout.run < kLongestRun && 2 * layout.run * width <= kWidestLoadBytes &&
           length % (2 * layout.run) == 0)
      layout.run *= 2;
    while (layout.team * layout.columns < kThreads && layout.team * layout.run * kUsualRounds < length)
      layout.team *= 2;
    const bool fills_block = layout.team * layout.columns == kThreads;
    while (layout.Tiles() > 1 && (!fills_block || layout.rounds * layout.run < elements)) ++layout.rounds;
    return layout;
  }

  constexpr int LanesOfTeam() const { return team * columns < kLanesOfWarp ? team : kLanesOfWarp / columns; }
  constexpr int LinesOfBlock() const { return kThreads / (team * columns); }
  constexpr long long Strips() const { return (inner - 1) / columns + 1; }
  constexpr long long Tiles() const { return (length - 1) / (team * rounds * run) + 1; }
  constexpr long long Blocks() const { return ((outer - 1) / LinesOfBlock() + 1) * Tiles() * Strips(); }
  constexpr int Levels() const {
    int levels = 1;
    while ((Tiles() - 1) >> levels * kFanOutBits != 0) ++levels;
    return levels;
  }
  // Returns the words of 64 bits through which tiles pass on totals of `width` bytes.
  constexpr long long StatusWords(int width) const { return Tiles() == 1 ? 0 : Blocks() * columns * ((width + 3) / 4); }

 private:
  static constexpr int kLanesOfWarp = 32;
};

}  // namespace hlofarm::kernels
