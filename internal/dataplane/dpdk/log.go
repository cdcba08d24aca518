package dpdk

// #include "shim.h"
import "C"

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Logger receives one line of DPDK's log. A complaint is a warning or worse.
type Logger func(line string, complaint bool)

// DPDK logs from any thread, PMDs included, and those must not call Go. So the
// shim sends each message down a socket, and drops it if the socket is full.
var log struct {
	sync.Mutex
	socket    int
	logger    Logger
	capturing bool
	captured  []string
	message   [1024]byte
}

func startLog(logger Logger) error {
	if log.logger != nil {
		return fmt.Errorf("start DPDK: %w", syscall.EALREADY)
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open DPDK's log: %w", err)
	}
	conn, err := os.NewFile(uintptr(pair[0]), "DPDK's log").SyscallConn()
	if err != nil {
		return fmt.Errorf("open DPDK's log: %w", err)
	}
	log.socket, log.logger = pair[0], logger
	C.shim_log_to(C.int(pair[1]))
	go func() {
		_ = conn.Read(func(uintptr) bool { // never returns: the socket stays open
			log.Lock()
			defer log.Unlock()
			drainLog()
			return false
		})
	}()
	return nil
}

func drainLog() {
	const mostCaptured = 6
	for {
		n, _ := unix.Read(log.socket, log.message[:])
		if n <= 0 {
			return
		}
		line := strings.Join(strings.Fields(string(log.message[1:n])), " ")
		complaint := log.message[0] <= C.RTE_LOG_WARNING
		switch {
		case line == "":
		case complaint && log.capturing && len(log.captured) < mostCaptured:
			if !slices.Contains(log.captured, line) {
				log.captured = append(log.captured, line)
			}
		default:
			log.logger(line, complaint && !log.capturing)
		}
	}
}

// capture runs f, and returns DPDK's complaints if f reports that it failed.
// Complaints about what worked after all are logged as mere information.
func capture(f func() (failed bool)) []string {
	toggle := func(on bool) (captured []string) {
		log.Lock()
		defer log.Unlock()
		drainLog()
		captured, log.captured, log.capturing = log.captured, nil, on
		return captured
	}
	toggle(true)
	failed := f()
	said := toggle(false)
	if failed {
		return said
	}
	for _, line := range said {
		log.logger(line, false)
	}
	return nil
}
