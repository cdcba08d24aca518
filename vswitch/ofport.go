package vswitch

// Automatic OpenFlow port numbers stay in the lower half, which leaves the
// upper half to clients that use ofport_request.
const (
	maxAutomaticOfport = 1<<15 - 1
	maxOfport          = 0xfeff
)

// ofports hands out one bridge's OpenFlow port numbers. Automatic numbers go
// round in order, so that flows which still name a deleted port do not soon
// apply to a new one.
type ofports struct {
	holders map[uint16]ofportHolder
	last    uint16 // the latest automatic number
}

type ofportHolder struct {
	name      string
	requested bool
}

func newOfports() *ofports { return &ofports{holders: map[uint16]ofportHolder{}} }

// take gives name its requested number, else its previous one, else a new one;
// zero stands for none of each, and for a full bridge. A request takes a number
// away from an interface that did not ask for it, which take names.
func (o *ofports) take(name string, request, previous uint16) (number uint16, evicted string) {
	if holder := o.holders[request]; request != 0 && (!holder.requested || holder.name == name) {
		o.release(name, previous)
		evicted = o.holders[request].name
		o.holders[request] = ofportHolder{name, true}
		return request, evicted
	}
	number = previous
	if holder, held := o.holders[previous]; previous == 0 || previous > maxOfport || held && holder.name != name {
		number = o.nextFree()
	}
	if number != 0 {
		o.holders[number] = ofportHolder{name: name}
	}
	return number, ""
}

func (o *ofports) nextFree() uint16 {
	for range maxAutomaticOfport {
		o.last = o.last%maxAutomaticOfport + 1
		if _, held := o.holders[o.last]; !held {
			return o.last
		}
	}
	return 0
}

// release frees number if name still holds it.
func (o *ofports) release(name string, number uint16) {
	if o.holders[number].name == name {
		delete(o.holders, number)
	}
}

// withdraw leaves name its number, but no longer defends it against a request.
func (o *ofports) withdraw(name string, number uint16) {
	if holder, held := o.holders[number]; held && holder.name == name {
		o.holders[number] = ofportHolder{name: name}
	}
}
