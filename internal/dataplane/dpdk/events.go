package dpdk

// #include <rte_timer.h>
// #include "shim.h"
import "C"

import (
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Events are what a device has reported.
type Events uint

// The events.
const (
	LinkChanged Events = C.EVENT_LINK
	NeedsReset  Events = C.EVENT_RESET
	Removed     Events = C.EVENT_REMOVED
	// Between these two the driver mends the device by itself, and takes no control call.
	Recovering Events = C.EVENT_RECOVERING
	Recovered  Events = C.EVENT_RECOVERED
)

var listeners [MaxPorts]atomic.Pointer[func(Events)]

// relayEvents hands the shim's notes to the listeners, for as long as the process lasts.
var relayEvents = sync.OnceValue(func() error {
	bell, err := onBell("device events", func() {
		for port := range listeners {
			if events, listener := C.shim_take_events(C.uint16_t(port)), listeners[port].Load(); events != 0 && listener != nil {
				(*listener)(Events(events))
			}
		}
	})
	if err != nil {
		return err
	}
	return attempt("follow the devices' events", func() C.int { return C.shim_follow_events(bell) })
})

// onBell returns an eventfd, by which C threads have f called without entering Go.
func onBell(name string, f func()) (C.int, error) {
	bell, err := unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
	if err != nil {
		return 0, fmt.Errorf("make an eventfd: %w", err)
	}
	go func() {
		for file, rung := os.NewFile(uintptr(bell), name), make([]byte, 8); ; f() {
			_, _ = file.Read(rung) // it is never closed
		}
	}()
	return C.int(bell), nil
}

// Listen has the port's events from now on given to a function that does not block.
func (p Port) Listen(listener func(Events)) error {
	info, err := p.Info()
	if err != nil {
		return err
	}
	C.shim_begin_events(C.uint16_t(p), cString(info.Device))
	listeners[p].Store(&listener)
	return relayEvents()
}

// StopListening undoes Listen.
func (p Port) StopListening() { listeners[p].Store(nil) }

// RunTimers runs the drivers' timers that are due. ENA's watchdog is one.
func RunTimers() { control(func() { C.rte_timer_manage() }) }
