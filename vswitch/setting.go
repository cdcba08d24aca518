package vswitch

import (
	"errors"
	"fmt"
	"math/big"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// keyedColumn is a map column whose keys are settings.
type keyedColumn struct{ table, name string }

var (
	switchConfig     = keyedColumn{switchTable, "other_config"}
	bridgeConfig     = keyedColumn{bridgeTable, "other_config"}
	portConfig       = keyedColumn{portTable, "other_config"}
	interfaceConfig  = keyedColumn{interfaceTable, "other_config"}
	interfaceOptions = keyedColumn{interfaceTable, "options"}
	interfaceBFD     = keyedColumn{interfaceTable, "bfd"}
	controllerConfig = keyedColumn{controllerTable, "other_config"}
	managerConfig    = keyedColumn{managerTable, "other_config"}
	qosConfig        = keyedColumn{qosTable, "other_config"}
)

// keyRule says what the switch makes of one key.
type keyRule struct {
	check func(value string) error // nil accepts anything
	types []string                 // the values of the row's type column that use the key; nil is all
	moot  string                   // why the key has nothing to change here
}

// keyRules is the one table of settings. It is filled while the package is
// initialised, by declare, moot and unimplemented, so that no key can be read
// without also being checked.
var keyRules = map[keyedColumn]map[string]keyRule{}

func addRule(column keyedColumn, key string, rule keyRule) {
	if keyRules[column] == nil {
		keyRules[column] = map[string]keyRule{}
	}
	if _, taken := keyRules[column][key]; taken {
		panic("setting declared twice: " + key)
	}
	keyRules[column][key] = rule
}

// setting reads one key as a T.
type setting[T any] struct {
	column keyedColumn
	key    string
	parse  func(string) (T, error)
}

// declare adds a key to the table. Types limits it to rows of those types.
func declare[T any](column keyedColumn, key string, parse func(string) (T, error), types ...string) setting[T] {
	addRule(column, key, keyRule{types: types, check: func(value string) error {
		_, err := parse(value)
		return err
	}})
	return setting[T]{column, key, parse}
}

// moot adds keys that tune something which this switch does not have or need.
func moot(column keyedColumn, why string, keys ...string) {
	for _, key := range keys {
		addRule(column, key, keyRule{moot: why})
	}
}

var errNotImplemented = errors.New("not implemented")

// unimplemented adds keys that ask for a missing feature, unless they are "false".
func unimplemented(column keyedColumn, keys ...string) {
	for _, key := range keys {
		fixed(column, key, "false")
	}
}

// fixed adds a key of which only one value is implemented.
func fixed(column keyedColumn, key, only string) {
	addRule(column, key, keyRule{check: func(value string) error {
		if strings.EqualFold(value, only) {
			return nil
		}
		return errNotImplemented
	}})
}

// read returns the zero T for an absent key, and an error for a bad value.
func (s setting[T]) read(r row) (value T, present bool, err error) {
	text, present := r.Lookup(s.column.name, s.key)
	if !present {
		return value, false, nil
	}
	parsed, err := s.parse(strings.TrimSpace(text))
	if err != nil {
		return value, false, fmt.Errorf("%s:%s=%q: %w", s.column.name, s.key, text, err)
	}
	return parsed, true, nil
}

// or returns fallback for a key that is absent or bad. The audit logs a bad one.
func (s setting[T]) or(r row, fallback T) T {
	if value, present, _ := s.read(r); present {
		return value
	}
	return fallback
}

// of is or, with the zero T as its fallback.
func (s setting[T]) of(r row) T {
	value, _, _ := s.read(r)
	return value
}

func anyText(text string) (string, error) { return text, nil }

func boolean(text string) (bool, error) {
	word, err := oneOf("true", "false")(text)
	return word == "true", err
}

func oneOf(words ...string) func(string) (string, error) {
	return func(text string) (string, error) {
		if word := strings.ToLower(text); slices.Contains(words, word) {
			return word, nil
		}
		return "", fmt.Errorf("use one of %s", strings.Join(words, ", "))
	}
}

func between(low, high int) func(string) (int, error) {
	return func(text string) (int, error) {
		n, err := strconv.Atoi(text)
		if err != nil || n < low || n > high {
			return 0, fmt.Errorf("use a whole number from %d to %d", low, high)
		}
		return n, nil
	}
}

// unicastMAC accepts an address that a device can have.
func unicastMAC(text string) ([6]byte, error) {
	mac, err := net.ParseMAC(text)
	if err != nil || len(mac) != 6 || mac[0]&1 != 0 || [6]byte(mac) == [6]byte{} {
		return [6]byte{}, errors.New("use a unicast Ethernet address, such as 02:00:00:00:00:01")
	}
	return [6]byte(mac), nil
}

func withoutHexPrefix(text string) string { return strings.TrimPrefix(strings.ToLower(text), "0x") }

func datapathID(text string) (uint64, error) {
	digits := withoutHexPrefix(text)
	id, err := strconv.ParseUint(digits, 16, 64)
	if err != nil || id == 0 || len(text) != 16 && len(digits) == len(text) {
		return 0, errors.New("use 16 hexadecimal digits, or 0x and up to 16, not all zero")
	}
	return id, nil
}

// maxCores is the size of the kernel's CPU sets.
const maxCores = 1024

// cpuMask returns the cores that a hexadecimal mask selects: none for "" and "0".
func cpuMask(text string) ([]int, error) {
	if text == "" {
		return nil, nil
	}
	var mask big.Int
	if len(text) > maxCores {
		return nil, fmt.Errorf("use a mask of at most %d cores", maxCores)
	}
	if _, ok := mask.SetString(withoutHexPrefix(text), 16); !ok || mask.Sign() < 0 {
		return nil, errors.New("use a hexadecimal mask of cores, such as 0x6 for cores 1 and 2")
	}
	var cores []int
	for core := range mask.BitLen() {
		if mask.Bit(core) != 0 {
			cores = append(cores, core)
		}
	}
	return cores, nil
}

// queueAffinity reads "QUEUE:CORE,QUEUE:CORE".
func queueAffinity(text string) (map[int]int, error) {
	cores := map[int]int{}
	for pair := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || r == ' ' }) {
		left, right, _ := strings.Cut(pair, ":")
		queue, queueErr := between(0, maxQueues-1)(left)
		core, coreErr := between(0, maxCores-1)(right)
		if queueErr != nil || coreErr != nil {
			return nil, errors.New("use QUEUE:CORE pairs, such as 0:3,1:7")
		}
		cores[queue] = core
	}
	return cores, nil
}

func localDirectory(text string) (string, error) {
	if text != "" && !filepath.IsLocal(text) {
		return "", errors.New("use a relative path that stays inside the run directory")
	}
	return text, nil
}
