package main

import (
	"context"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"go.uber.org/zap"
)

// reportToSystemd says that the daemon is ready, feeds the watchdog, and returns
// when ctx ends. Outside systemd it only waits. It leaves the environment as
// it is, since a restart in place must report again.
func (d *daemon) reportToSystemd(ctx context.Context) {
	notify := func(state string) {
		if _, err := systemd.SdNotify(false, state); err != nil {
			d.log.Warn("cannot reach systemd", zap.Error(err))
		}
	}
	notify(systemd.SdNotifyReady)
	timeout, err := systemd.SdWatchdogEnabled(false)
	if err != nil {
		d.log.Warn("systemd's watchdog is not fed", zap.Error(err))
	}
	const feedsPerTimeout = 3
	feed := time.Tick(timeout / feedsPerTimeout) // never, without a watchdog
	for {
		// The first feed is at once, as restarts in place may follow each other faster than the ticks.
		if timeout > 0 {
			d.takeVitalLocks()
			notify(systemd.SdNotifyWatchdog)
		}
		select {
		case <-ctx.Done():
			return
		case <-feed:
		}
	}
}

func (d *daemon) takeVitalLocks() {
	for _, takeLock := range d.vitalLocks {
		takeLock()
	}
}
