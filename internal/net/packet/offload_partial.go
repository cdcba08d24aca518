package packet

// Partial returns the arguments by which AcceptPartial makes a copy of an unfinished frame the same.
func (b *Buffer) Partial() (start, offset, segmentSize int) {
	r, _ := b.request() // AcceptPartial refuses one that was cut short
	return r.L4, r.ChecksumOffset(), r.SegmentSize
}
