package device

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/dpdk"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// StandardFrame is the longest frame that any buffer has room for.
const StandardFrame = 2048

// PMDThread is a Thread that can also make traffic.
type PMDThread interface {
	Thread
	// AllocBurst fills into with empty buffers, or else takes none and reports false.
	AllocBurst(into []*packet.Buffer) bool
}

type pmdThread struct {
	dpdk.Thread
	buffers *family
	scratch [packet.MaxBurst]*packet.Buffer
}

// NewPMDThread introduces the calling thread to DPDK. It must be locked to its
// goroutine and pinned to its core.
func NewPMDThread() (PMDThread, error) {
	thread, err := dpdk.RegisterThread()
	if err != nil {
		return nil, err
	}
	t := &pmdThread{Thread: *thread}
	countThreads(1)
	if t.buffers, err = joinFamily(t.Node(), defaultMTU); err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

func (t *pmdThread) Alloc(length int) *packet.Buffer {
	return t.Thread.Alloc(t.buffers.roomy.Load(), length)
}

func (t *pmdThread) AllocBurst(into []*packet.Buffer) bool {
	return t.AllocMany(t.buffers.roomy.Load(), into)
}

func (t *pmdThread) Close() {
	t.Thread.Close()
	countThreads(-1)
}
