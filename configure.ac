AC_PREREQ([2.69])
AC_INIT([procd], [1.0.0])
AC_CONFIG_SRCDIR([procd/frontend/varlink/io.procd.Tracker.varlink])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIR([build-aux/m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_USE_SYSTEM_EXTENSIONS
AC_SYS_LARGEFILE
AM_PROG_AR
LT_INIT
PKG_PROG_PKG_CONFIG
PKG_INSTALLDIR

PKG_CHECK_MODULES([DAEMON], [libsystemd >= 239 libnl-genl-3.0 libcap inih sqlite3 >= 3.26 zlib])
PKG_CHECK_MODULES([JANSSON], [jansson >= 2.11])
PKG_CHECK_MODULES([SMARTCOLS], [smartcols >= 2.32])
AC_CHECK_HEADER([uthash.h], [], [AC_MSG_ERROR([uthash.h is missing: install uthash-dev])])

AC_ARG_WITH([libcgroup],
    [AS_HELP_STRING([--without-libcgroup], [support cgroup v2 only])],
    [], [with_libcgroup=check])
AS_IF([test "$with_libcgroup" != no],
    [PKG_CHECK_MODULES([LIBCGROUP], [libcgroup],
        [with_libcgroup=yes
         AC_DEFINE([HAVE_LIBCGROUP], [1], [Define to support cgroup v1.])],
        [AS_IF([test "$with_libcgroup" = yes], [AC_MSG_ERROR([libcgroup is missing])])
         with_libcgroup=no])])
AM_CONDITIONAL([HAVE_LIBCGROUP], [test "$with_libcgroup" = yes])

AC_ARG_WITH([ncurses],
    [AS_HELP_STRING([--without-ncurses], [build procctl without its top command])],
    [], [with_ncurses=check])
AS_IF([test "$with_ncurses" != no],
    [PKG_CHECK_MODULES([NCURSES], [ncursesw],
        [with_ncurses=yes
         AC_DEFINE([HAVE_NCURSES], [1], [Define to build procctl top.])],
        [AS_IF([test "$with_ncurses" = yes], [AC_MSG_ERROR([ncursesw is missing])])
         with_ncurses=no])])
AM_CONDITIONAL([HAVE_NCURSES], [test "$with_ncurses" = yes])

PKG_CHECK_MODULES([CHECK], [check], [have_check=yes], [have_check=no])
AM_CONDITIONAL([HAVE_CHECK], [test "$have_check" = yes])

AC_ARG_WITH([systemdunitdir],
    [AS_HELP_STRING([--with-systemdunitdir=DIR], [systemd units @<:@PREFIX/lib/systemd/system@:>@])],
    [], [with_systemdunitdir='${prefix}/lib/systemd/system'])
AC_SUBST([systemdunitdir], [$with_systemdunitdir])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
WARNING_CFLAGS="-Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes"
AS_IF([test "$enable_werror" = yes], [WARNING_CFLAGS="$WARNING_CFLAGS -Werror"])
AC_SUBST([WARNING_CFLAGS])

AC_CONFIG_FILES([Makefile])
AC_CONFIG_FILES([client/libprocd.pc])
AC_OUTPUT

AC_MSG_NOTICE([cgroup v1: $with_libcgroup; procctl top: $with_ncurses; unit tests: $have_check])
