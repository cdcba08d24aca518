package forwarder

import (
	"errors"
	"math/bits"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
)

var errNoRoom = errors.New("the forwarder has no room for more actions; lower other_config:flow-limit")

// program is a compiled list of actions in shared memory. All megaflows that do
// the same share one, which keeps the workers' caches warm. The terms in the
// catalog are stored and shared in the same way, with no actions.
type program struct {
	code    string
	actions []datapath.Action
	ref     datapath.ProgramRef
	users   int
}

// programs allocates the shared room in blocks whose sizes are powers of two.
type programs struct {
	room     *[datapath.ProgramWords]uint64
	byCode   map[string]*program
	recent   [4]*program // which a flood of like misses finds without hashing
	turn     int
	compiler datapath.Compiler
	top      datapath.ProgramRef
	free     [32][]datapath.ProgramRef // by the logarithm of their size in words
	retired  []retiredBlock
}

// retiredBlock is free once every worker has read the commands up to a position.
type retiredBlock struct {
	ref      datapath.ProgramRef
	class    int
	position uint64
}

// smallestBlock is a cache line, in words. The first block stays unused, as zero means no program.
const smallestBlock = 8

func newPrograms(room *[datapath.ProgramWords]uint64) programs {
	return programs{room: room, byCode: map[string]*program{}, top: smallestBlock}
}

func classOf(words int) int { return bits.Len(uint(max(words, smallestBlock) - 1)) }

// compile returns code that is valid until the next call.
func (ps *programs) compile(actions []datapath.Action) (code []byte, err error) {
	words, err := ps.compiler.Compile(actions)
	return datapath.AsBytes(words), err
}

func (ps *programs) acquire(actions []datapath.Action) (*program, error) {
	code, err := ps.compile(actions)
	if err != nil {
		return nil, err
	}
	p, err := ps.intern(code)
	if err == nil && p.actions == nil { // it may have been inherited
		p.actions = slices.Clone(actions)
	}
	return p, err
}

// intern begins a use of the block that holds those words.
func (ps *programs) intern(code []byte) (*program, error) {
	for _, p := range ps.recent {
		if p != nil && p.users > 0 && p.code == string(code) {
			p.users++
			return p, nil
		}
	}
	p := ps.byCode[string(code)]
	if p == nil {
		ref, err := ps.allocate(classOf(len(code) / 8))
		if err != nil {
			return nil, err
		}
		copy(datapath.AsBytes(ps.room[ref:]), code)
		p = &program{code: string(code), ref: ref}
		ps.byCode[p.code] = p
	}
	p.users++
	ps.recent[ps.turn%len(ps.recent)], ps.turn = p, ps.turn+1
	return p, nil
}

func (ps *programs) allocate(class int) (ref datapath.ProgramRef, err error) {
	if free := ps.free[class]; len(free) > 0 {
		ref, ps.free[class] = free[len(free)-1], free[:len(free)-1]
		return ref, nil
	}
	if int(ps.top)+1<<class > len(ps.room) {
		return 0, errNoRoom
	}
	ref, ps.top = ps.top, ps.top+1<<class
	return ref, nil
}

// release ends a use that workers may go on with until they reach a position in the commands.
func (ps *programs) release(p *program, position uint64) {
	if p.users--; p.users == 0 {
		delete(ps.byCode, p.code)
		ps.retired = append(ps.retired, retiredBlock{p.ref, classOf(len(p.code) / 8), position})
	}
}

// reclaim frees the blocks that no worker can use once all have reached a position.
func (ps *programs) reclaim(reached uint64) {
	for ; len(ps.retired) > 0 && ps.retired[0].position <= reached; ps.retired = ps.retired[1:] {
		block := ps.retired[0]
		ps.free[block.class] = append(ps.free[block.class], block.ref)
	}
}
