package flow

// ERSPANPart is a part of Key.TunERSPAN.
type ERSPANPart struct{ Shift, Bits int }

// The parts. Version 1 has the index, and version 2 the direction and the hardware ID.
var (
	ERSPANIndex     = ERSPANPart{0, 20}
	ERSPANVersion   = ERSPANPart{20, 4}
	ERSPANDirection = ERSPANPart{24, 1}
	ERSPANHardware  = ERSPANPart{25, 6}
)

// Of returns the part of a word.
func (p ERSPANPart) Of(word uint32) uint32 { return word >> p.Shift & (1<<p.Bits - 1) }

// Put returns the word that has the low bits of value in this part.
func (p ERSPANPart) Put(value uint32) uint32 { return value & (1<<p.Bits - 1) << p.Shift }
