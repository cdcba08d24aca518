package packet

// Tailroom returns by how much SetLen can extend the frame.
func (b *Buffer) Tailroom() int { return int(b.size) - int(b.start) - b.Len() }

// Pad extends a short frame with zeros to Ethernet's least length. It reports false if the buffer has no room.
func (b *Buffer) Pad() bool {
	const least = 60
	short := b.Len()
	if least-short > b.Tailroom() {
		return false
	}
	b.SetLen(max(short, least))
	clear(b.Bytes()[short:])
	return true
}
