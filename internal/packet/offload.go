package packet

// offloadFlags are the ol_flags that ask for an L4 checksum or for segmentation.
const offloadFlags = 3<<52 | 1<<50

// Offloaded reports whether the frame is unfinished: its L4 checksum field
// holds junk, which rewrites may update or ignore, and it may be a large
// segment that has yet to be cut to size.
func (b *Buffer) Offloaded() bool { return b.Flags&offloadFlags != 0 }
