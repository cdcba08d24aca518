package ofproto

import (
	"errors"
	"testing"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
)

type deadForwarder struct{ idleForwarder }

var errDead = errors.New("dead")

func (deadForwarder) Failure() error                 { return errDead }
func (deadForwarder) Poll(datapath.Handler, int) int { return 0 }

func TestSyncReportsAForwarderThatDied(t *testing.T) {
	s := New(Options{Flows: deadForwarder{}, Log: zap.NewNop(), RunDir: t.TempDir()})
	defer s.Close()
	if err := s.Sync(); !errors.Is(err, errDead) {
		t.Errorf("Sync gave %v", err)
	}
}
