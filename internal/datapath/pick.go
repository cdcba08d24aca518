package datapath

import (
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/spread"
	"github.com/dpdkswitchd/dpdkswitchd/resident"
)

// Pick hashes the packet, chooses a link, and looks the packet up again with the low bits of the
// link's name in DPHash. It counts as one of MaxSearches. No action may follow.
type Pick struct {
	// Table is the resident table whose rules ask for it. The packet counts in that one's traffic.
	Table  resident.Address
	Recipe spread.Recipe
	Rule   spread.Rule
	Names  []uint32
	Next   uint32 // the recirculation ID
}

// PickedBits marks what DPHash has of a name.
const PickedBits = 0xffff

// RecipeOperand is followed by its steps.
type RecipeOperand struct {
	Table resident.Address
	steps uint32
}

// Recipe returns the steps.
func (r *RecipeOperand) Recipe() spread.Recipe {
	return unsafe.Slice((*spread.Step)(unsafe.Add(unsafe.Pointer(r), unsafe.Sizeof(*r))), r.steps)
}

// PickOperand is followed by its names.
type PickOperand struct {
	Next  Recirculate
	rule  spread.Rule
	names uint64
}

// Choose returns the DPHash for a hash.
func (p *PickOperand) Choose(hash uint64) uint32 {
	return p.rule.Choose(hash, unsafe.Slice((*uint32)(unsafe.Add(unsafe.Pointer(p), unsafe.Sizeof(*p))), p.names)) | ^uint32(PickedBits)
}

func (a Pick) compile(c *compiler) {
	at := emit(c, OpRecipe, RecipeOperand{a.Table, uint32(len(a.Recipe))})
	for i := range a.Recipe {
		c.code = appendWords(c.code, &a.Recipe[i])
	}
	c.extend(at)
	at = emit(c, OpPick, PickOperand{Recirculate{a.Next}, a.Rule, uint64(len(a.Names))})
	c.code = appendBytes(c.code, unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(a.Names))), 4*len(a.Names)))
	c.extend(at)
}
