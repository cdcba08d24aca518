package packet

// Tailroom returns by how much SetLen can extend the frame.
func (b *Buffer) Tailroom() int { return int(b.size) - int(b.start) - b.Len() }
