// The numbers of the spatial passes that Python needs too. The extension module exports them.
#pragma once

constexpr int kMaxPairs = 13;  // Of a stencil's neighbours.
constexpr int kWholeMembership = 255;
constexpr int kMaxCost = 255;
constexpr int kRowAlignment = 16;  // A row of sites holds whole lanes of any width.
