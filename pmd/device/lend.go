package device

// Lender is a device that the next forwarder can open while this one still uses it, and
// which keeps no state outside the kernel. Any other is closed here before it is opened there.
type Lender interface {
	// Lend returns its descriptors, by the names that Options.Borrow will ask for.
	Lend() map[string]int
}

// These names are a part of the handover's format. A descriptor that is set up in another way needs another.
const (
	packetSocketRole = "packet socket"
	tapRole          = "tap"
	listenerRole     = "listener"
)

func (d *system) Lend() map[string]int       { return map[string]int{packetSocketRole: d.fd} }
func (d *tap) Lend() map[string]int          { return map[string]int{tapRole: d.fd} }
func (d *dummy) Lend() map[string]int        { return nil }
func (d *tunnelSocket) Lend() map[string]int { return map[string]int{listenerRole: d.fd} }
