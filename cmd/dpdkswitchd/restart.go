package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/unixctl"
)

// restartPatience bounds the trial of the new binary, and the wait for it to answer.
const restartPatience = time.Minute

func init() {
	cmd := &cobra.Command{
		Use:   "restart",
		Short: "Restart the running switch, into the binary now on disk",
		Long: `Restart the running switch, into the binary now on disk.

The control process keeps its ID, flows and counters, and packets go on flowing meanwhile.
A forwarder that runs another binary hands over to a new one. If that does not come up,
the old version goes on, and this command says why. It returns once the switch is ready.`,
		Args: cobra.NoArgs,
	}
	client := switchClient(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, cancel := context.WithTimeout(cmd.Context(), 2*restartPatience)
		defer cancel()
		if _, err := client.Text(ctx, "restart"); err != nil {
			return err
		}
		for {
			failure, err := client.Text(ctx, "ready")
			if err == nil && failure != "" {
				return fmt.Errorf("the old version goes on, as the new forwarder did not come up: %s", strings.TrimSpace(failure))
			} else if err == nil {
				return nil
			}
			select {
			case <-ctx.Done():
				return fmt.Errorf("the switch did not come back; its log says why: %w", err)
			case <-time.After(10 * time.Millisecond):
			}
		}
	}
	root.AddCommand(cmd)
}

// binary returns the program that has the name by which this one was started. So
// a restart follows a link that now leads to another version.
func binary() (string, error) {
	if path, err := exec.LookPath(os.Args[0]); err == nil {
		return path, nil
	}
	return os.Executable()
}

// offerRestart lets SIGHUP and a command restart the control process.
func (d *daemon) offerRestart(ctx context.Context, stop func()) {
	failure := os.Getenv(upgradeFailure)
	os.Unsetenv(upgradeFailure)
	restart := func() error {
		if err := tryBinary(ctx); err != nil {
			return fmt.Errorf("not restarting, as the binary on disk does not run; install a working one: %w", err)
		}
		if ctx.Err() == nil {
			d.log.Info("restarting")
			d.restarting.Store(true)
			stop()
		}
		return nil
	}
	d.commands.Register(
		unixctl.Command{Name: "restart", Run: func([]string) (string, error) { return "", restart() }},
		unixctl.Command{Name: "ready", Run: func([]string) (string, error) {
			select {
			case <-d.configured:
			default:
				return "", errors.New("the switch is starting")
			}
			if ctx.Err() != nil {
				return "", errors.New("the switch is stopping")
			}
			return failure, nil
		}},
	)
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	d.onStop(func() {
		signal.Ignore(syscall.SIGHUP) // until a new process is ready for it
		close(hangups)
	})
	go func() {
		for range hangups {
			if err := restart(); err != nil && ctx.Err() == nil {
				d.log.Error("cannot act on SIGHUP", zap.Error(err))
			}
		}
	}()
}

func tryBinary(ctx context.Context) error {
	path, err := binary()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, restartPatience)
	defer cancel()
	if output, err := exec.CommandContext(ctx, path, "version").CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %.200q", err, output)
	}
	return nil
}

// execute replaces this process, which has let go of everything.
func (d *daemon) execute() error {
	path, err := binary()
	if err == nil {
		err = syscall.Exec(path, os.Args, os.Environ())
	}
	return fmt.Errorf("restart: %w; the forwarder goes on until the switch is started again", err)
}

// upgradeFailure is the variable by which a later version tells this one why it has retreated. Its name never changes.
const upgradeFailure = "DPDKSWITCHD_UPGRADE_FAILURE"

// retreat replaces this process by the old forwarder's program. It has changed nothing that a crash would not have.
func (d *daemon) retreat(program *os.File, cause error) {
	d.log.Error("the new forwarder did not come up, so the old version goes on", zap.Error(cause))
	signal.Ignore(syscall.SIGHUP)
	err := syscall.Exec(fmt.Sprint("/proc/self/fd/", program.Fd()), os.Args, append(os.Environ(), fmt.Sprint(upgradeFailure, "=", cause)))
	d.log.Error("cannot return to the old version; its forwarder goes on until the switch is started again", zap.Error(errors.Join(err, program.Close())))
	os.Exit(1)
}
