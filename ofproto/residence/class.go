package residence

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
	"github.com/dpdkswitchd/dpdkswitchd/resident"
)

var errNoClass = errors.New("resident tables have too many different lists of actions")

type class struct {
	xlate.Class
	id   resident.Class
	name uint64 // a hash that every process computes alike
	// holds counts its rules, and the leftovers that list it.
	holds int
}

type classes struct {
	byID      map[resident.Class]*class
	byMeaning map[xlate.Class]*class
	inherited map[uint64]resident.Class // by name
}

func newClasses() classes {
	return classes{byID: map[resident.Class]*class{}, byMeaning: map[xlate.Class]*class{}}
}

// Class implements xlate.Residents.
func (k *Keeper) Class(id resident.Class) *xlate.Class {
	if c := k.classes.byID[id]; c != nil {
		return &c.Class
	}
	return nil
}

func nameOf(meaning xlate.Class) uint64 {
	var flags [2]byte
	if meaning.TableMiss {
		flags[0] = 1
	}
	if meaning.NeedsRule {
		flags[1] = 1
	}
	hash := sha256.Sum256(openflow.AppendActionsKey(flags[:], meaning.Actions.List))
	return binary.LittleEndian.Uint64(hash[:])
}

func (k *Keeper) holdClass(meaning xlate.Class) (*class, error) {
	cs := &k.classes
	c := cs.byMeaning[meaning]
	if c == nil {
		if len(cs.byID) >= resident.MaxClasses/2 {
			return nil, errNoClass
		}
		c = &class{Class: meaning, name: nameOf(meaning)}
		// Numbers go round, so that one comes back as late as it can.
		for c.id = cs.inherited[c.name]; c.id == xlate.NoRule || cs.byID[c.id] != nil; {
			c.id = resident.Class(k.shared.NextClass.Add(1) % resident.MaxClasses)
		}
		cs.byID[c.id], cs.byMeaning[meaning] = c, c
		k.recordClass(c)
	}
	c.holds++
	return c, nil
}

// releaseClass ends a rule's hold, once no packet can have found that rule.
func (k *Keeper) releaseClass(c *class) {
	k.leftovers.open.classes = append(k.leftovers.open.classes, c)
}

func (k *Keeper) dropClass(c *class) {
	if c.holds--; c.holds == 0 {
		delete(k.classes.byID, c.id)
		delete(k.classes.byMeaning, c.Class)
		k.invalidate(xlate.ClassTag(c.id))
	}
}

func (k *Keeper) invalidate(tag xlate.Tag) {
	if k.cache.DependOn(tag) {
		k.pipeline.Invalidate(tag)
	}
}
