package xlate

// Withheld is a set of features that no megaflow may use. Each packet that needs
// one is translated by itself, which shows whether a fault lies in the cache.
type Withheld uint8

// The features that can be withheld.
const (
	WithheldTruncate Withheld = 1 << iota
	WithheldEncap
)

func (x *translation) uses(feature Withheld) {
	if x.dp.Withheld&feature != 0 {
		x.result.Uncacheable, x.result.Withheld = true, true
	}
}
