package vswitch

import (
	"errors"
	"fmt"
	"math"
	"os/user"
	"strconv"
	"strings"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
)

const maxSleepMicroseconds = 10_000

// anyCore stands in a result of sleepLimits for the cores that it does not name.
const anyCore = -1

// sleepLimits reads "DEFAULT,CORE:LIMIT,CORE:LIMIT", of which each part is optional.
func sleepLimits(text string) (map[int]time.Duration, error) {
	limits := map[int]time.Duration{}
	for part := range strings.SplitSeq(text, ",") {
		core, value, coreErr := anyCore, part, error(nil)
		if left, right, named := strings.Cut(part, ":"); named {
			core, coreErr = between(0, maxCores-1)(strings.TrimSpace(left))
			value = right
		}
		microseconds, err := between(0, maxSleepMicroseconds)(strings.TrimSpace(value))
		if _, repeated := limits[core]; err != nil || coreErr != nil || repeated {
			return nil, fmt.Errorf("use microseconds up to %d, once for all cores and once for each CORE:, such as 50,8:0,9:200", maxSleepMicroseconds)
		}
		limits[core] = time.Duration(microseconds) * time.Microsecond
	}
	return limits, nil
}

// PMDSleep returns the longest sleep of a PMD whose core has no setting of its own.
func (s *Switch) PMDSleep() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.settings.MaxSleep
}

var errOwner = errors.New("use USER, USER:GROUP or :GROUP, with numbers or names that this host knows")

// socketOwner reads an owner as chown(1) does.
func socketOwner(text string) (owner datapath.Owner, err error) {
	userName, groupName, _ := strings.Cut(text, ":")
	owner.HasUser, owner.HasGroup = userName != "", groupName != ""
	if found, err := user.Lookup(userName); err == nil {
		userName = found.Uid
	}
	if found, err := user.LookupGroup(groupName); err == nil {
		groupName = found.Gid
	}
	number := func(text string) int {
		n, bad := strconv.ParseUint(text, 10, 32)
		if text != "" && (bad != nil || n == math.MaxUint32) {
			err = errOwner
		}
		return int(n)
	}
	owner.User, owner.Group = number(userName), number(groupName)
	return owner, err
}
