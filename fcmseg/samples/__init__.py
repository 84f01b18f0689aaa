"""From pixels to the samples that are clustered, and small stand-ins for those."""
