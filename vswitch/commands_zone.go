package vswitch

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/conntrack"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/unixctl"
)

// parseZones reads the one argument zone=N1,N2, if there is one.
func parseZones(args []string) (zones []uint16, err error) {
	list, given := takeValue(&args, "zone")
	if err := exactly(0, args); err != nil || !given {
		return nil, err
	}
	for text := range strings.SplitSeq(list, ",") {
		zone, err := parseZone(text)
		if err != nil {
			return nil, err
		}
		zones = append(zones, zone)
	}
	return zones, nil
}

type zoneLimit struct {
	Zone         uint16
	Limit, Count uint32
}

func (z zoneLimit) String() string {
	return fmt.Sprintf("zone=%d,limit=%d,count=%d", z.Zone, z.Limit, z.Count)
}

func (c trackerCommands) getLimits(args []string) (fmt.Stringer, error) {
	zones, err := parseZones(args)
	if err != nil {
		return nil, err
	}
	settings := c.ConntrackSettings()
	fallback, limits := settings.Limits()
	if zones == nil {
		zones = slices.Sorted(maps.Keys(limits))
	}
	counts, err := c.ZoneCounts(zones)
	var listed []zoneLimit
	for i, count := range counts {
		limit, own := limits[zones[i]]
		if !own {
			limit = fallback
		}
		listed = append(listed, zoneLimit{zones[i], limit, count})
	}
	text := unixctl.List(fmt.Sprintf("default limit=%d\n", fallback), listed).String()
	return unixctl.Reply(text, map[string]any{"Default": fallback, "Zones": listed}), err
}

func (c trackerCommands) setLimits(args []string) (string, error) {
	var fallback uint32
	text, hasFallback := takeValue(&args, "default")
	if hasFallback {
		var err error
		if fallback, err = parseCount("default limit", text); err != nil {
			return "", err
		}
	}
	limits := map[uint16]uint32{}
	for _, arg := range args {
		fields := strings.Split(arg, ",")
		zoneText, _ := takeValue(&fields, "zone")
		limitText, _ := takeValue(&fields, "limit")
		zone, zoneErr := parseZone(zoneText)
		limit, limitErr := parseCount("limit", limitText)
		if len(fields) > 0 || zoneErr != nil || limitErr != nil {
			return "", fmt.Errorf("%q is not a zone's limit; write zone=N,limit=L", arg)
		}
		limits[zone] = limit
	}
	if err := c.refuseDatabaseLimits(hasFallback, slices.Sorted(maps.Keys(limits))); err != nil {
		return "", err
	}
	return "", c.ConfigureConntrack(func(s *conntrack.Settings) {
		if maps.Copy(s.ZoneLimits, limits); hasFallback {
			s.DefaultZoneLimit = fallback
		}
	})
}

func (c trackerCommands) deleteLimits(args []string) (string, error) {
	fallback := takeFlag(&args, "default")
	zones, err := parseZones(args)
	if !fallback {
		err = cmp.Or(err, exactly(1, args))
	}
	if err = cmp.Or(err, c.refuseDatabaseLimits(fallback, zones)); err != nil {
		return "", err
	}
	return "", c.ConfigureConntrack(func(s *conntrack.Settings) {
		if fallback {
			s.DefaultZoneLimit = 0
		}
		for _, zone := range zones {
			delete(s.ZoneLimits, zone)
		}
	})
}

// refuseDatabaseLimits refuses a change to limits that the database sets, as it would have no effect.
func (c trackerCommands) refuseDatabaseLimits(fallback bool, zones []uint16) error {
	database := c.ConntrackSettings().Database
	if fallback && database.HasDefault {
		return errors.New("the database sets the default limit; change Datapath.ct_zone_default_limit instead")
	}
	for _, zone := range zones {
		if _, set := database.Zones[zone]; set {
			return fmt.Errorf("the database sets the limit of zone %d; change CT_Zone.limit instead", zone)
		}
	}
	return nil
}
