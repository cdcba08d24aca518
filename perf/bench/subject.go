package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/vishvananda/netns"

	"github.com/dpdkswitchd/dpdkswitchd/hugepages"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/unixctl"
	ofclient "github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow/client"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/client"
)

// Where Debian puts Open vSwitch.
const (
	ovsDaemon = "/usr/lib/openvswitch-switch-dpdk/ovs-vswitchd-dpdk"
	ovsSchema = "/usr/share/openvswitch/vswitch.ovsschema"
)

const ovsName = "OVS-DPDK "

func ovsVersion(m machine) (string, error) {
	const needed = hugepages.GiB
	out, err := exec.Command(ovsDaemon, "--version").Output()
	switch {
	case err != nil:
		return "", fmt.Errorf("%w; install openvswitch-switch-dpdk to compare with it", err)
	case !m.root || freeHugePages() < needed:
		return "", errors.New("OVS-DPDK needs root and huge pages; as root, run \"dpdkswitchd hugepages --reserve --size 2G\" and try again")
	}
	first, _, _ := strings.Cut(string(out), "\n")
	return ovsName + first[strings.LastIndex(first, " ")+1:], nil
}

// subject is a private switch under measurement. After its first error every
// method does nothing, so that a workload reads as a plain list of steps.
type subject struct {
	machine
	ctx    context.Context
	binary string
	stock  bool // it is Open vSwitch
	window time.Duration
	runs   int // that it serves
	// countSent, if it is set, takes the place of the bridges' counters.
	countSent func() uint64

	contest       *contest
	tuned, tuning tuning // of Open vSwitch: the present one, and that which did best

	err       error
	replayed  int // frames, which the sources keep in buffers
	dir       string
	began     time.Time
	namespace netns.NsHandle // none without the right to make one
	db        *client.Client
	bridges   map[string]*ofclient.Conn
	cleanups  []func()
}

func (s *subject) check(err error) (ok bool) {
	if s.err == nil {
		s.err = errors.Join(err, s.ctx.Err())
	}
	return s.err == nil
}

func (s *subject) path(name string) string { return filepath.Join(s.dir, name) }

func (s *subject) measure(w Workload) []float64 {
	return s.attend(func() []float64 {
		if s.start(w.scraped); s.err != nil {
			return nil
		}
		return w.run(s)
	})
}

// attend gives a measurement its run directory and network namespace, and cleans up after it.
func (s *subject) attend(measure func() []float64) []float64 {
	const patience = 10 * time.Minute
	var cancel func()
	s.ctx, cancel = context.WithTimeout(s.ctx, patience)
	defer cancel()
	defer func() {
		for _, cleanup := range slices.Backward(s.cleanups) {
			cleanup()
		}
	}()
	var err error
	if s.dir, err = os.MkdirTemp("", "bench"); !s.check(err) {
		return nil
	}
	s.cleanups = append(s.cleanups, func() { os.RemoveAll(s.dir) })
	s.isolate()
	return measure()
}

func (s *subject) start(withMetrics bool) {
	s.bridges = make(map[string]*ofclient.Conn)
	if s.stock {
		s.execute("ovsdb-tool", "create", s.path("conf.db"), ovsSchema)
		s.began = time.Now()
		s.spawn("ovsdb-server", s.path("conf.db"), "--remote=punix:"+s.path("db.sock"))
	} else {
		argv := []string{s.binary, "run", "--rundir", s.dir, "--db", s.path("conf.db")}
		if withMetrics {
			argv = append(argv, "--metrics-listen=127.0.0.1:0")
		}
		s.began = time.Now()
		s.spawn(argv...)
	}
	s.db = s.dialDatabase()
	settings := options{"dpdk-init": "true", "dpdk-extra": "--no-pci --in-memory", "pmd-cpu-mask": mask(s.pmd), "dpdk-lcore-mask": mask(s.control)}
	if !s.stock {
		s.set(settings)
		return
	}
	s.tuned = s.contest.entrants[0]
	maps.Copy(settings, ovsTunings[s.tuned])
	s.transact(client.Insert(rootTable, client.Row{"other_config": client.Map(settings)}))
	s.check(os.Symlink(ovsDaemon, s.path("ovs-vswitchd"))) // its control socket takes this name
	s.spawn(s.path("ovs-vswitchd"), "--pidfile")
	s.apply()
}

func (s *subject) dialDatabase() (db *client.Client) {
	s.await("the database", func() bool {
		var err error
		if db, err = client.Dial(s.ctx, "unix:"+s.path("db.sock"), client.TLSFiles{}); err == nil {
			s.cleanups = append(s.cleanups, db.Close)
		}
		return err == nil
	})
	return db
}

func mask(cores ...int) string {
	bits := new(big.Int)
	for _, core := range cores {
		bits.SetBit(bits, core, 1)
	}
	return bits.Text(16)
}

func (s *subject) command(argv ...string) *exec.Cmd {
	cmd := exec.CommandContext(s.ctx, argv[0], argv[1:]...)
	cmd.Env = os.Environ()
	for _, name := range []string{"OVS_RUNDIR", "OVS_LOGDIR", "OVS_SYSCONFDIR", "OVN_RUNDIR", "OVN_LOGDIR"} {
		cmd.Env = append(cmd.Env, name+"="+s.dir)
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, 10*time.Second
	return cmd
}

// execute runs a command to its end, and returns what it printed.
func (s *subject) execute(argv ...string) []byte {
	if s.err != nil {
		return nil
	}
	var complaint bytes.Buffer
	cmd := s.command(argv...)
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if err != nil {
		s.check(fmt.Errorf("%s: %w: %s", filepath.Base(argv[0]), err, lastLine(complaint.Bytes())))
	}
	return out
}

// spawn starts a daemon in the switch's network namespace.
func (s *subject) spawn(argv ...string) {
	log, err := os.OpenFile(s.path("log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err == nil {
		defer log.Close()
	}
	if !s.check(err) {
		return
	}
	cmd := s.command(argv...)
	if cmd.Stdout, cmd.Stderr = log, log; !s.check(s.inside(cmd.Start)) {
		return
	}
	s.cleanups = append(s.cleanups, func() {
		_ = cmd.Cancel()
		overdue := time.AfterFunc(cmd.WaitDelay, func() { _ = cmd.Process.Kill() })
		_ = cmd.Wait() // Open vSwitch counts the signal as a failure
		overdue.Stop()
	})
}

func lastLine(text []byte) []byte {
	text = bytes.TrimSpace(text)
	return text[bytes.LastIndexByte(text, '\n')+1:]
}

func (s *subject) await(what string, done func() bool) {
	for deadline := time.Now().Add(time.Minute); s.err == nil && !done(); s.sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			log, _ := os.ReadFile(s.path("log")) // it may be empty
			s.check(fmt.Errorf("gave up waiting for %s; the log ends with: %s", what, lastLine(log)))
		}
	}
}

func (s *subject) sleep(d time.Duration) {
	if s.err == nil {
		select {
		case <-time.After(d):
		case <-s.ctx.Done():
			s.check(nil)
		}
	}
}

// appctl runs a command of ovs-appctl.
func (s *subject) appctl(command string, args ...string) string {
	if s.err != nil {
		return ""
	}
	text, err := unixctl.Client{RunDir: s.dir}.Text(s.ctx, command, args...)
	s.check(err)
	return text
}

// memory returns the mebibytes of the processes that name the run directory.
// Shared pages are divided among their users; huge pages count in full.
func (s *subject) memory() (mebibytes float64) {
	for _, process := range s.processes() {
		totals, err := os.ReadFile(filepath.Join(process, "smaps_rollup"))
		s.check(err)
		for line := range strings.Lines(string(totals)) {
			var (
				name string
				size float64
			)
			if n, _ := fmt.Sscan(line, &name, &size); n == 2 && (name == "Pss:" || strings.HasSuffix(name, "_Hugetlb:")) {
				mebibytes += size / 1024
			}
		}
	}
	return mebibytes
}
