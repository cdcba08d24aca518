package pmd

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/conntrack"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/memfile"
)

// keepConnections takes over the connections of the last forwarder, and tends them from then on.
// While that still runs, it only reads them.
func (m *manager) keepConnections(standBy bool) {
	began, path := time.Now(), datapath.ConnectionStore(m.runDir)
	err := m.attachStore(path)
	if errors.Is(err, conntrack.ErrForeignStore) {
		m.log.Warn("the stored connections cannot be read, and are forgotten", zap.String("path", path), zap.Error(err))
		err = errors.Join(memfile.Remove(path), m.attachStore(path))
	}
	if err != nil {
		m.log.Error("connections cannot be stored, and will end with this forwarder", zap.String("path", path), zap.Error(err))
	}
	recovery := m.connections.Load(conntrack.Clock())
	if !standBy {
		m.connections.Own()
	}
	if recovery != (conntrack.Recovery{}) {
		m.log.Info("took over the tracked connections", zap.Uint32("connections", recovery.Connections),
			zap.Uint64("damaged", recovery.Damaged), zap.Duration("took", time.Since(began)))
	}
	go m.connections.Keep(context.Background(), func(err error) {
		if err != nil {
			m.log.Warn("not all connections can be stored, and some would end with this forwarder; make room for the file", zap.String("path", path), zap.Error(err))
		} else {
			m.log.Info("all connections are stored again")
		}
	})
}

func (m *manager) attachStore(path string) error {
	file, err := memfile.Open(path)
	if err != nil {
		return err
	}
	m.storeFile = file.Name()
	if err = m.connections.Attach(file); err != nil {
		file.Close()
	}
	return err
}
