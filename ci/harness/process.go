package harness

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Process is a command that runs in the background until the test ends. If the
// test fails, the end of its output is logged.
type Process struct {
	Pid int

	t       testing.TB
	cmd     *exec.Cmd
	logPath string
	ended   chan struct{}
	result  error // set before ended closes
}

// Start runs a command on the host in the background. Its standard input stays
// open and empty.
func (h *Host) Start(argv ...string) *Process {
	h.T.Helper()
	name := filepath.Base(argv[0])
	log, err := os.CreateTemp(h.logDir, name+"-*.log")
	check(h.T, err)
	defer log.Close()
	argv = h.inside(argv)
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env, cmd.Dir, cmd.Stdout, cmd.Stderr = h.Env, h.Dir, log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM} // a test that times out runs no cleanup
	_, err = cmd.StdinPipe()
	check(h.T, err)
	check(h.T, cmd.Start())
	p := &Process{Pid: cmd.Process.Pid, t: h.T, cmd: cmd, logPath: log.Name(), ended: make(chan struct{})}
	go func() {
		p.result = cmd.Wait()
		close(p.ended)
	}()
	h.T.Cleanup(func() {
		_ = p.Stop() // many programs count a signal as a failure
		if h.T.Failed() {
			lines := strings.SplitAfter(p.Log(), "\n")
			h.T.Logf("%s on %s:\n%s", name, h.Name, strings.Join(lines[max(0, len(lines)-80):], ""))
		}
	})
	return p
}

// Log returns all that the process has printed.
func (p *Process) Log() string {
	p.t.Helper()
	text, err := os.ReadFile(p.logPath)
	check(p.t, err)
	return string(text)
}

// WaitForLog waits until the process has printed text.
func (p *Process) WaitForLog(text string) {
	p.t.Helper()
	Eventually(p.t, "the log to say "+text, func() bool { return strings.Contains(p.Log(), text) })
}

// Running reports whether the process has not ended yet.
func (p *Process) Running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Wait returns how the process ended, and kills it if that takes too long.
func (p *Process) Wait() error {
	overdue := time.AfterFunc(Patience, func() { p.Signal(syscall.SIGKILL) })
	defer overdue.Stop()
	<-p.ended
	return p.result
}

// Stop sends SIGTERM and waits.
func (p *Process) Stop() error {
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Kill sends SIGKILL and waits.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.ended
}
