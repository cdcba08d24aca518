package packet

// Survey is what one pass over a burst learns, for those who count and send it.
type Survey struct {
	Bytes             uint64
	Shortest, longest uint32
	flags             uint64
}

// SurveyOf passes over the frames.
func SurveyOf(frames []*Buffer) (s Survey) {
	const fewest = 8 // for which a call pays
	if useKernel && len(frames) >= fewest && len(frames) <= MaxBurst {
		return surveyKernel(frames)
	}
	s.Shortest = ^uint32(0)
	for _, b := range frames {
		s.Bytes += uint64(b.frameLen)
		s.Shortest, s.longest = min(s.Shortest, b.frameLen), max(s.longest, b.frameLen)
		s.flags |= b.Flags
	}
	return s
}

// Fits reports whether all frames are finished, and no longer than that.
func (s Survey) Fits(longest int) bool { return int(s.longest) <= longest && s.flags&offloadFlag == 0 }
