ACLOCAL_AMFLAGS = -I build-aux/m4

AM_CPPFLAGS = -include config.h -I$(top_srcdir) -I$(top_srcdir)/include \
	-DSYSCONFDIR='"$(sysconfdir)"' -DSBINDIR='"$(sbindir)"' $(JANSSON_CFLAGS)
AM_CFLAGS = -std=c11 $(WARNING_CFLAGS)
ARFLAGS = cr

# The fragments below add to these.
bin_PROGRAMS =
sbin_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
lib_LTLIBRARIES =
noinst_LTLIBRARIES =
noinst_LIBRARIES =
dist_man_MANS =
dist_doc_DATA =
CLEANFILES =
EXTRA_DIST =
TESTS =

include procd/local.am
include adapter/local.am
include client/local.am
include client/procctl/local.am
include tests/unit/local.am
include tests/sim/local.am
include tests/library/local.am
include tests/fuzz/local.am
include tests/harness/local.am
include tests/system/local.am
include tests/vm/local.am
include tests/condor/local.am
include tests/bench/local.am
include packaging/local.am
