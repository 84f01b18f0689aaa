"""From starting centers to a fixed point. It asks a back end for sums, and knows no device."""
