package openflow

import "errors"

// Error is an OpenFlow error. It may be wrapped to add detail for the log;
// Codec.AppendError finds it, and encodes it for the peer's version.
type Error uint8

// errorCode is an error's type and code from a version on.
type errorCode struct {
	since      Version
	vendor     uint32
	kind, code uint16
}

type errorRow struct {
	name  string
	codes []errorCode // oldest first
}

var errorRows []errorRow

func defineError(name string, codes ...errorCode) Error {
	errorRows = append(errorRows, errorRow{name, codes})
	return Error(len(errorRows) - 1)
}

func (e Error) Error() string { return errorRows[e].name }

// errorOf finds the OpenFlow error in err. One without any is a refusal.
func errorOf(err error) Error {
	if e, ok := errors.AsType[Error](err); ok {
		return e
	}
	return ErrPermission
}

func (e Error) code(v Version) errorCode {
	codes := errorRows[e].codes
	for i := len(codes) - 1; i >= 0; i-- {
		if codes[i].since <= v {
			return codes[i]
		}
	}
	return ErrUnencodable.code(v)
}

// The types under which vendors' errors travel.
const (
	errorTypeNicira       = 0xb0c2 // before 1.2
	errorTypeExperimenter = 0xffff
)

func (e *encoder) error(err Error, data []byte) {
	e.start(kindError)
	switch c := err.code(e.version); {
	case c.vendor == 0:
		e.u16(c.kind).u16(c.code)
	case e.version < V12:
		e.u16(errorTypeNicira).u16(0).u32(c.vendor).u16(c.kind).u16(c.code)
	default:
		e.u16(errorTypeExperimenter).u16(c.kind).u32(c.vendor)
	}
	e.bytes(data[:min(len(data), e.room())]).finish()
}

const (
	vendorNicira = 0x00002320
	vendorONF    = 0x4f4e4600
)

func std(since Version, kind, code uint16) errorCode { return errorCode{since, 0, kind, code} }

// nx10 is a Nicira error as 1.0 and 1.1 carry it; nx12 is its later form.
func nx10(kind, code uint16) errorCode         { return errorCode{V10, vendorNicira, kind, code} }
func nx12(kind uint16) errorCode               { return errorCode{V12, vendorNicira, kind, 0} }
func onf(since Version, kind uint16) errorCode { return errorCode{since, vendorONF, kind, 0} }

// The errors, under the specification's names.
var (
	ErrHelloIncompatible = defineError("OFPHFC_INCOMPATIBLE", std(V10, 0, 0))
	ErrHelloPermission   = defineError("OFPHFC_EPERM", std(V10, 0, 1))

	ErrBadVersion         = defineError("OFPBRC_BAD_VERSION", std(V10, 1, 0))
	ErrBadType            = defineError("OFPBRC_BAD_TYPE", std(V10, 1, 1))
	ErrBadMultipart       = defineError("OFPBRC_BAD_STAT", std(V10, 1, 2))
	ErrBadVendor          = defineError("OFPBRC_BAD_VENDOR", std(V10, 1, 3))
	ErrBadSubtype         = defineError("OFPBRC_BAD_SUBTYPE", std(V10, 1, 4))
	ErrPermission         = defineError("OFPBRC_EPERM", std(V10, 1, 5))
	ErrBadLen             = defineError("OFPBRC_BAD_LEN", std(V10, 1, 6))
	ErrBufferEmpty        = defineError("OFPBRC_BUFFER_EMPTY", std(V10, 1, 7))
	ErrBufferUnknown      = defineError("OFPBRC_BUFFER_UNKNOWN", std(V10, 1, 8))
	ErrBadTableID         = defineError("OFPBRC_BAD_TABLE_ID", nx10(1, 512), std(V11, 1, 9))
	ErrIsSecondary        = defineError("OFPBRC_IS_SECONDARY", std(V10, 1, 5), std(V12, 1, 10))
	ErrBadPort            = defineError("OFPBRC_BAD_PORT", nx10(1, 514), std(V12, 1, 11))
	ErrBadPacket          = defineError("OFPBRC_BAD_PACKET", std(V12, 1, 12))
	ErrMultipartOverflow  = defineError("OFPBRC_MULTIPART_BUFFER_OVERFLOW", std(V13, 1, 13))
	ErrMultipartTimeout   = defineError("OFPBRC_MULTIPART_REQUEST_TIMEOUT", onf(V13, 2640), std(V14, 1, 14))
	ErrPipelineFieldsOnly = defineError("OFPBRC_PIPELINE_FIELDS_ONLY", std(V15, 1, 17))
	ErrNXMInvalid         = defineError("NXBRC_NXM_INVALID", nx10(1, 256), nx12(2))
	ErrNXMBadType         = defineError("NXBRC_NXM_BAD_TYPE", nx10(1, 257), nx12(3))
	ErrMustBeZero         = defineError("NXBRC_MUST_BE_ZERO", nx10(1, 515), nx12(4))
	ErrBadReason          = defineError("NXBRC_BAD_REASON", nx10(1, 516), nx12(5))
	ErrBadMonitorEvent    = defineError("NXBRC_FM_BAD_EVENT", nx10(1, 520), nx12(9))
	ErrUnencodable        = defineError("NXBRC_UNENCODABLE_ERROR", nx10(1, 521), nx12(10))

	ErrBadActionType       = defineError("OFPBAC_BAD_TYPE", std(V10, 2, 0))
	ErrBadActionLen        = defineError("OFPBAC_BAD_LEN", std(V10, 2, 1))
	ErrBadActionVendor     = defineError("OFPBAC_BAD_VENDOR", std(V10, 2, 2))
	ErrBadActionVendorType = defineError("OFPBAC_BAD_VENDOR_TYPE", std(V10, 2, 3))
	ErrBadOutPort          = defineError("OFPBAC_BAD_OUT_PORT", std(V10, 2, 4))
	ErrBadArgument         = defineError("OFPBAC_BAD_ARGUMENT", std(V10, 2, 5))
	ErrActionPermission    = defineError("OFPBAC_EPERM", std(V10, 2, 6))
	ErrTooManyActions      = defineError("OFPBAC_TOO_MANY", std(V10, 2, 7))
	ErrBadQueue            = defineError("OFPBAC_BAD_QUEUE", std(V10, 2, 8))
	ErrBadOutGroup         = defineError("OFPBAC_BAD_OUT_GROUP", nx10(2, 9), std(V11, 2, 9))
	ErrMatchInconsistent   = defineError("OFPBAC_MATCH_INCONSISTENT", nx10(1, 522), std(V11, 2, 10))
	ErrUnsupportedOrder    = defineError("OFPBAC_UNSUPPORTED_ORDER", std(V11, 2, 11))
	ErrBadTag              = defineError("OFPBAC_BAD_TAG", std(V11, 2, 12))
	ErrBadSetType          = defineError("OFPBAC_BAD_SET_TYPE", nx10(1, 523), std(V12, 2, 13))
	ErrBadSetLen           = defineError("OFPBAC_BAD_SET_LEN", nx10(1, 524), std(V12, 2, 14))
	ErrBadSetArgument      = defineError("OFPBAC_BAD_SET_ARGUMENT", nx10(1, 525), std(V12, 2, 15))
	ErrBadSetMask          = defineError("OFPBAC_BAD_SET_MASK", onf(V13, 4250), std(V15, 2, 16))
	ErrActionMustBeZero    = defineError("NXBAC_MUST_BE_ZERO", nx10(2, 256), nx12(11))
	ErrBadConjunction      = defineError("NXBAC_BAD_CONJUNCTION", nx10(2, 526), nx12(15))
	ErrBadHeaderType       = defineError("NXBAC_BAD_HEADER_TYPE", errorCode{V13, vendorNicira, 39, 0})

	ErrUnknownInstruction     = defineError("OFPBIC_UNKNOWN_INST", std(V11, 3, 0))
	ErrUnsupportedInstruction = defineError("OFPBIC_UNSUP_INST", nx10(2, 257), std(V11, 3, 1))
	ErrBadGotoTable           = defineError("OFPBIC_BAD_TABLE_ID", std(V11, 3, 2))
	ErrBadInstructionVendor   = defineError("OFPBIC_BAD_EXPERIMENTER", std(V11, 3, 5))
	ErrBadInstructionLen      = defineError("OFPBIC_BAD_LEN", std(V12, 3, 7))
	ErrDuplicateInstruction   = defineError("OFPBIC_DUP_INST", errorCode{V11, vendorNicira, 3, 256}, onf(V12, 2600), std(V14, 3, 9))

	ErrBadMatchType   = defineError("OFPBMC_BAD_TYPE", std(V11, 4, 0))
	ErrBadMatchLen    = defineError("OFPBMC_BAD_LEN", std(V11, 4, 1))
	ErrBadMatchTag    = defineError("OFPBMC_BAD_TAG", std(V11, 4, 2))
	ErrBadWildcards   = defineError("OFPBMC_BAD_WILDCARDS", nx10(1, 262), std(V11, 4, 5))
	ErrBadField       = defineError("OFPBMC_BAD_FIELD", nx10(0, 263), std(V11, 4, 6))
	ErrBadValue       = defineError("OFPBMC_BAD_VALUE", nx10(1, 258), std(V11, 4, 7))
	ErrBadMask        = defineError("OFPBMC_BAD_MASK", nx10(1, 259), std(V12, 4, 8))
	ErrBadPrereq      = defineError("OFPBMC_BAD_PREREQ", nx10(1, 260), std(V12, 4, 9))
	ErrDuplicateField = defineError("OFPBMC_DUP_FIELD", nx10(1, 261), std(V12, 4, 10))

	ErrFlowModUnknown     = defineError("OFPFMFC_UNKNOWN", std(V11, 5, 0))
	ErrTableFull          = defineError("OFPFMFC_TABLE_FULL", std(V10, 3, 0), std(V11, 5, 1))
	ErrFlowModBadTable    = defineError("OFPFMFC_BAD_TABLE_ID", std(V11, 5, 2))
	ErrOverlap            = defineError("OFPFMFC_OVERLAP", std(V10, 3, 1), std(V11, 5, 3))
	ErrFlowModPermission  = defineError("OFPFMFC_EPERM", std(V10, 3, 2), std(V11, 5, 4))
	ErrBadTimeout         = defineError("OFPFMFC_BAD_TIMEOUT", std(V11, 5, 5))
	ErrBadFlowCommand     = defineError("OFPFMFC_BAD_COMMAND", std(V10, 3, 4), std(V11, 5, 6))
	ErrBadFlowFlags       = defineError("OFPFMFC_BAD_FLAGS", nx10(3, 258), errorCode{V11, vendorNicira, 5, 258}, std(V12, 5, 7))
	ErrFlowModUnsupported = defineError("OFPFMFC_UNSUPPORTED", std(V10, 3, 5), std(V11, 5, 0))

	ErrGroupExists         = defineError("OFPGMFC_GROUP_EXISTS", nx10(6, 0), std(V11, 6, 0))
	ErrInvalidGroup        = defineError("OFPGMFC_INVALID_GROUP", nx10(6, 1), std(V11, 6, 1))
	ErrWeightUnsupported   = defineError("OFPGMFC_WEIGHT_UNSUPPORTED", nx10(6, 2), std(V11, 6, 2))
	ErrOutOfGroups         = defineError("OFPGMFC_OUT_OF_GROUPS", nx10(6, 3), std(V11, 6, 3))
	ErrOutOfBuckets        = defineError("OFPGMFC_OUT_OF_BUCKETS", nx10(6, 4), std(V11, 6, 4))
	ErrChainingUnsupported = defineError("OFPGMFC_CHAINING_UNSUPPORTED", nx10(6, 5), std(V11, 6, 5))
	ErrWatchUnsupported    = defineError("OFPGMFC_WATCH_UNSUPPORTED", nx10(6, 6), std(V11, 6, 6))
	ErrGroupLoop           = defineError("OFPGMFC_LOOP", nx10(6, 7), std(V11, 6, 7))
	ErrUnknownGroup        = defineError("OFPGMFC_UNKNOWN_GROUP", nx10(6, 8), std(V11, 6, 8))
	ErrChainedGroup        = defineError("OFPGMFC_CHAINED_GROUP", nx10(6, 9), std(V11, 6, 1), std(V12, 6, 9))
	ErrBadGroupType        = defineError("OFPGMFC_BAD_TYPE", nx10(6, 10), std(V11, 6, 1), std(V12, 6, 10))
	ErrBadGroupCommand     = defineError("OFPGMFC_BAD_COMMAND", nx10(6, 11), std(V11, 6, 1), std(V12, 6, 11))
	ErrBadBucket           = defineError("OFPGMFC_BAD_BUCKET", nx10(6, 12), std(V11, 6, 1), std(V12, 6, 12))
	ErrBadWatch            = defineError("OFPGMFC_BAD_WATCH", nx10(6, 13), std(V11, 6, 1), std(V12, 6, 13))
	ErrUnknownBucket       = defineError("OFPGMFC_UNKNOWN_BUCKET", nx10(6, 15), std(V11, 6, 1), std(V12, 6, 12), std(V15, 6, 15))
	ErrBucketExists        = defineError("OFPGMFC_BUCKET_EXISTS", nx10(6, 16), std(V11, 6, 1), std(V12, 6, 12), std(V15, 6, 16))

	ErrPortModBadPort      = defineError("OFPPMFC_BAD_PORT", std(V10, 4, 0), std(V11, 7, 0))
	ErrPortModBadAddress   = defineError("OFPPMFC_BAD_HW_ADDR", std(V10, 4, 1), std(V11, 7, 1))
	ErrPortModBadConfig    = defineError("OFPPMFC_BAD_CONFIG", std(V11, 7, 2))
	ErrPortModBadAdvertise = defineError("OFPPMFC_BAD_ADVERTISE", std(V11, 7, 3))
	ErrTableModBadTable    = defineError("OFPTMFC_BAD_TABLE", std(V11, 8, 0))
	ErrTableModBadConfig   = defineError("OFPTMFC_BAD_CONFIG", std(V11, 8, 1))
	ErrQueueBadPort        = defineError("OFPQOFC_BAD_PORT", std(V10, 5, 0), std(V11, 9, 0))
	ErrQueueBadQueue       = defineError("OFPQOFC_BAD_QUEUE", std(V10, 5, 1), std(V11, 9, 1))
	ErrConfigBadFlags      = defineError("OFPSCFC_BAD_FLAGS", std(V11, 10, 0))
	ErrRoleStale           = defineError("OFPRRFC_STALE", std(V12, 11, 0))
	ErrRoleUnsupported     = defineError("OFPRRFC_UNSUP", std(V12, 11, 1))
	ErrBadRole             = defineError("OFPRRFC_BAD_ROLE", nx10(1, 513), std(V12, 11, 2))

	ErrOutOfMeters     = defineError("OFPMMFC_OUT_OF_METERS", std(V13, 12, 10))
	ErrMeterExists     = defineError("OFPMMFC_METER_EXISTS", std(V13, 12, 1))
	ErrInvalidMeter    = defineError("OFPMMFC_INVALID_METER", std(V13, 12, 2))
	ErrUnknownMeter    = defineError("OFPMMFC_UNKNOWN_METER", std(V13, 12, 3))
	ErrBadMeterCommand = defineError("OFPMMFC_BAD_COMMAND", std(V13, 12, 4))
	ErrBadMeterFlags   = defineError("OFPMMFC_BAD_FLAGS", std(V13, 12, 5))
	ErrBadRate         = defineError("OFPMMFC_BAD_RATE", std(V13, 12, 6))
	ErrBadBurst        = defineError("OFPMMFC_BAD_BURST", std(V13, 12, 7))
	ErrBadBand         = defineError("OFPMMFC_BAD_BAND", std(V13, 12, 8))
	ErrBadBandValue    = defineError("OFPMMFC_BAD_BAND_VALUE", std(V13, 12, 9))
	ErrOutOfBands      = defineError("OFPMMFC_OUT_OF_BANDS", std(V13, 12, 11))

	ErrFeaturesBadTable        = defineError("OFPTFFC_BAD_TABLE", std(V13, 13, 0))
	ErrFeaturesBadMetadata     = defineError("OFPTFFC_BAD_METADATA", std(V13, 13, 1))
	ErrFeaturesPermission      = defineError("OFPTFFC_EPERM", std(V13, 13, 5))
	ErrFeaturesBadCapabilities = defineError("OFPTFFC_BAD_CAPA", std(V15, 13, 6))
	ErrFeaturesBadMaxEntries   = defineError("OFPTFFC_BAD_MAX_ENT", std(V15, 13, 7))
	ErrFeaturesBadFeatures     = defineError("OFPTFFC_BAD_FEATURES", std(V15, 13, 8))
	ErrFeaturesBadCommand      = defineError("OFPTFFC_BAD_COMMAND", std(V15, 13, 9))
	ErrFeaturesTooMany         = defineError("OFPTFFC_TOO_MANY", std(V15, 13, 10))

	ErrBadPropertyType       = defineError("OFPBPC_BAD_TYPE", nx10(13, 2), nx12(25), std(V13, 13, 2), std(V14, 14, 0))
	ErrBadPropertyLen        = defineError("OFPBPC_BAD_LEN", nx10(13, 3), nx12(26), std(V13, 13, 3), std(V14, 14, 1))
	ErrBadPropertyValue      = defineError("OFPBPC_BAD_VALUE", nx10(13, 4), nx12(27), std(V13, 13, 4), std(V14, 14, 2))
	ErrDuplicateProperty     = defineError("OFPBPC_DUP_TYPE", nx10(14, 4), nx12(29), onf(V13, 4444), std(V14, 14, 4))
	ErrBadPropertyVendor     = defineError("OFPBPC_BAD_EXPERIMENTER", nx10(14, 5), nx12(30), onf(V13, 4445), std(V14, 14, 5))
	ErrBadPropertyVendorType = defineError("OFPBPC_BAD_EXP_TYPE", nx10(14, 6), nx12(31), onf(V13, 4446), std(V14, 14, 6))

	ErrAsyncInvalid     = defineError("OFPACFC_INVALID", onf(V13, 2370), std(V14, 15, 0))
	ErrAsyncUnsupported = defineError("OFPACFC_UNSUPPORTED", onf(V13, 2371), std(V14, 15, 1))

	ErrMonitorExists     = defineError("OFPMOFC_MONITOR_EXISTS", nx10(1, 517), nx12(6), std(V14, 16, 1))
	ErrInvalidMonitor    = defineError("OFPMOFC_INVALID_MONITOR", std(V14, 16, 2))
	ErrUnknownMonitor    = defineError("OFPMOFC_UNKNOWN_MONITOR", nx10(1, 519), nx12(8), std(V14, 16, 3))
	ErrBadMonitorCommand = defineError("OFPMOFC_BAD_COMMAND", std(V14, 16, 4))
	ErrBadMonitorFlags   = defineError("OFPMOFC_BAD_FLAGS", nx10(1, 518), nx12(7), std(V14, 16, 5))

	ErrBundleUnknown            = defineError("OFPBFC_UNKNOWN", onf(V13, 2300), std(V14, 17, 0))
	ErrBundlePermission         = defineError("OFPBFC_EPERM", onf(V13, 2301), std(V14, 17, 1))
	ErrBadBundleID              = defineError("OFPBFC_BAD_ID", onf(V13, 2302), std(V14, 17, 2))
	ErrBundleExists             = defineError("OFPBFC_BUNDLE_EXIST", onf(V13, 2303), std(V14, 17, 3))
	ErrBundleClosed             = defineError("OFPBFC_BUNDLE_CLOSED", onf(V13, 2304), std(V14, 17, 4))
	ErrOutOfBundles             = defineError("OFPBFC_OUT_OF_BUNDLES", onf(V13, 2305), std(V14, 17, 5))
	ErrBadBundleType            = defineError("OFPBFC_BAD_TYPE", onf(V13, 2306), std(V14, 17, 6))
	ErrBadBundleFlags           = defineError("OFPBFC_BAD_FLAGS", onf(V13, 2307), std(V14, 17, 7))
	ErrBundleMessageBadLen      = defineError("OFPBFC_MSG_BAD_LEN", onf(V13, 2308), std(V14, 17, 8))
	ErrBundleMessageBadXID      = defineError("OFPBFC_MSG_BAD_XID", onf(V13, 2309), std(V14, 17, 9))
	ErrBundleMessageUnsupported = defineError("OFPBFC_MSG_UNSUP", onf(V13, 2310), std(V14, 17, 10))
	ErrBundleMessageConflict    = defineError("OFPBFC_MSG_CONFLICT", onf(V13, 2311), std(V14, 17, 11))
	ErrBundleTooManyMessages    = defineError("OFPBFC_MSG_TOO_MANY", onf(V13, 2312), std(V14, 17, 12))
	ErrBundleMessageFailed      = defineError("OFPBFC_MSG_FAILED", onf(V13, 2313), std(V14, 17, 13))
	ErrBundleTimeout            = defineError("OFPBFC_TIMEOUT", onf(V13, 2314), std(V14, 17, 14))
	ErrBundleInProgress         = defineError("OFPBFC_BUNDLE_IN_PROGRESS", onf(V13, 2315), std(V14, 17, 15))
	ErrBundleNoScheduling       = defineError("OFPBFC_SCHED_NOT_SUPPORTED", std(V15, 17, 16))
	ErrBundleBadVersion         = defineError("OFPBFC_BAD_VERSION", errorCode{V14, vendorNicira, 22, 0})

	ErrBadTLVCommand     = defineError("NXTTMFC_BAD_COMMAND", nx10(1, 527), nx12(16))
	ErrBadTLVLen         = defineError("NXTTMFC_BAD_OPT_LEN", nx10(1, 528), nx12(17))
	ErrBadTLVIndex       = defineError("NXTTMFC_BAD_FIELD_IDX", nx10(1, 529), nx12(18))
	ErrTLVTableFull      = defineError("NXTTMFC_TABLE_FULL", nx10(1, 530), nx12(19))
	ErrTLVAlreadyMapped  = defineError("NXTTMFC_ALREADY_MAPPED", nx10(1, 531), nx12(20))
	ErrTLVDuplicate      = defineError("NXTTMFC_DUP_ENTRY", nx10(1, 532), nx12(21))
	ErrTLVInUse          = defineError("NXTTMFC_INVALID_TLV_DEL", nx10(1, 537), nx12(38))
	ErrUnmappedTLVField  = defineError("NXFMFC_INVALID_TLV_FIELD", nx10(1, 536), nx12(37))
	ErrResumeUnsupported = defineError("NXR_NOT_SUPPORTED", nx10(1, 533), nx12(34))
	ErrResumeStale       = defineError("NXR_STALE", nx10(1, 534), nx12(35))
	ErrNotConfigured     = defineError("NXST_NOT_CONFIGURED", nx10(1, 535), nx12(36))
)
