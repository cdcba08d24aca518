// Package restart keeps the journal, and reads that of the control process before this one.
//
// The journal holds what the database does not. It is committed before the forwarder
// gets a command, and so before a barrier is answered. A transaction is in it whole or
// not at all. Everything here needs the slow path's lock.
package restart

import (
	"maps"
	"path/filepath"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/journal"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/slowpath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

const (
	// The journal is written anew once it is this large, and a multiple of what it need be.
	minCompaction    = 8 << 20
	compactionFactor = 3
	bytesPerRule     = 80
	journalRetry     = 10 * time.Second
)

// Keeper keeps the journal of a switch.
type Keeper struct {
	// Journal is nil while none is kept.
	Journal *table.Journal
	// Forwarder is nil if none is ever kept.
	Forwarder datapath.Restartable

	path     *slowpath.Path
	file     string
	bridges  map[string]*Bridge
	sections []*Section // of the switch as a whole

	snapshotSize int
	retryAt      time.Time // after a failure
	displaced    bool      // as last logged
	rewriting    bool
	handingOver  bool
}

// Bridge is what the journal holds of a bridge.
type Bridge struct {
	Pipeline *xlate.Bridge
	// Sections are restored in their order.
	Sections []*Section
	// RecordCounters writes those that are not in its tables.
	RecordCounters func()
}

// NewKeeper returns a keeper that writes nothing until Start.
func NewKeeper(path *slowpath.Path, forwarder datapath.Restartable, runDir string, sections ...*Section) *Keeper {
	k := &Keeper{Forwarder: forwarder, path: path, file: filepath.Join(runDir, "switch.journal"), bridges: map[string]*Bridge{}, sections: sections}
	if forwarder != nil {
		forwarder.BeforeFlush(k.commitJournal)
	}
	return k
}

// Add writes a new bridge.
func (k *Keeper) Add(b *Bridge) {
	if k.bridges[b.Pipeline.Name] = b; k.Journal != nil {
		k.Journal.Snapshot(b.Pipeline.Name, b.Pipeline.Set)
		b.RecordCounters()
	}
}

// Remove writes that a bridge has gone.
func (k *Keeper) Remove(name string) {
	if delete(k.bridges, name); k.Journal != nil {
		k.Journal.Begin(journal.KindNoBridge)
		k.Journal.Bytes([]byte(name))
	}
}

// Start writes everything to a new journal, and goes on in that. It may pause while it writes the rules.
func (k *Keeper) Start() {
	k.rewriting = true
	defer func() { k.rewriting = false }()
	file, err := journal.Replace(k.file, func(f *journal.File) {
		k.fill(&table.Journal{File: f}, slices.Sorted(maps.Keys(k.bridges)), map[*Bridge]bool{})
	})
	if err != nil {
		k.failJournal(err)
		return
	}
	k.snapshotSize, k.retryAt = file.Size(), time.Time{}
}

// fill writes the rules of the named bridges, and keeps the turn for each so that they stay as written.
// Meanwhile the old journal goes on. Then it writes all else at one moment.
func (k *Keeper) fill(j *table.Journal, names []string, written map[*Bridge]bool) {
	for i, name := range names {
		if b := k.bridges[name]; b != nil {
			k.path.Write(b.Pipeline, func() {
				if written[b] = k.bridges[name] == b; written[b] {
					j.SnapshotRules(name, b.Pipeline.Set)
				}
				k.fill(j, names[i+1:], written)
			})
			return
		}
	}
	for name, b := range k.bridges {
		if !written[b] { // it is new since
			k.fill(j, []string{name}, written)
			return
		}
	}
	k.commitJournal()
	k.stopJournal()
	k.Journal = j
	for _, b := range k.bridges {
		j.SnapshotRest(b.Pipeline.Set)
		b.RecordCounters()
	}
	k.eachSection(func(bridge string, s *Section) {
		s.encoded = nil
		k.record(bridge, s)
	})
	k.path.Cache.SetJournal(j, k.Forwarder)
}

func (k *Keeper) stopJournal() {
	if k.Journal != nil {
		k.Journal.Close()
		k.Journal = nil
		k.path.Cache.SetJournal(nil, nil)
	}
}

// failJournal removes the journal, as a stale one would bring back flows that are gone.
func (k *Keeper) failJournal(err error) {
	if k.retryAt.IsZero() {
		k.path.Log.Error("cannot write the journal, so a restart would lose the flows; make room in the run directory", zap.Error(err))
	}
	k.retryAt = time.Now().Add(journalRetry)
	k.removeJournal()
}

func (k *Keeper) removeJournal() {
	k.stopJournal()
	if err := journal.Remove(k.file); err != nil {
		k.path.Log.Error("cannot remove the journal; do so before the next start", zap.Error(err))
	}
}

func (k *Keeper) commitJournal() {
	if k.Journal == nil {
		return
	}
	if err := k.Journal.Commit(); err != nil {
		k.failJournal(err)
	} else if k.Journal.Displaced() != k.displaced {
		if k.displaced = !k.displaced; k.displaced {
			k.path.Log.Warn("the run directory is full, so the journal has moved to " + journal.Refuge + "; make room in the run directory")
		}
	}
}

// Tick writes the sections that have changed, and the whole journal anew if that is due. It may pause.
func (k *Keeper) Tick() {
	switch {
	case k.handingOver || k.rewriting:
	case k.Journal != nil:
		k.eachSection(func(bridge string, s *Section) {
			if !time.Now().Before(s.due) {
				k.record(bridge, s)
			}
		})
		if k.bloated() {
			k.Start()
		}
	case !k.retryAt.IsZero() && time.Now().After(k.retryAt):
		k.Start()
	}
}

func (k *Keeper) bloated() bool {
	rules := 0
	for _, b := range k.bridges {
		rules += b.Pipeline.Set.Len()
	}
	return k.Journal.Size() > max(minCompaction, compactionFactor*max(k.snapshotSize, rules*bytesPerRule))
}

// HandOver makes Close leave the journal for the next control process.
func (k *Keeper) HandOver() {
	k.eachSection(k.record) // now, while the controllers have their roles
	k.handingOver = true
}

// Close runs when nothing else does any more.
func (k *Keeper) Close() {
	switch {
	case k.Forwarder == nil:
	case !k.handingOver:
		k.removeJournal()
	case k.Journal != nil:
		k.path.Sync()
		k.commitJournal()
		k.stopJournal()
	}
}
