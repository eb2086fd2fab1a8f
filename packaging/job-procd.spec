# For EL8 and EL9, with EPEL (inih, uthash) and PowerTools or CRB enabled.
# EL9 has no libcgroup, and so gets cgroup v2 alone.
%if 0%{?rhel} >= 9
%bcond_with libcgroup
%else
%bcond_without libcgroup
%endif
%{!?_unitdir: %global _unitdir /usr/lib/systemd/system}

Name:           job-procd
Version:        1.0.0
Release:        1%{?dist}
Summary:        Tracker of the process families of batch jobs
License:        No licence has been chosen
Source0:        procd-%{version}.tar.gz

BuildRequires:  gcc
BuildRequires:  make
BuildRequires:  pkgconfig(check)
BuildRequires:  pkgconfig(inih)
BuildRequires:  pkgconfig(sqlite3)
BuildRequires:  pkgconfig(zlib)
BuildRequires:  pkgconfig(jansson) >= 2.11
BuildRequires:  pkgconfig(libcap)
BuildRequires:  pkgconfig(libnl-genl-3.0)
BuildRequires:  pkgconfig(libsystemd) >= 239
BuildRequires:  pkgconfig(ncursesw)
BuildRequires:  pkgconfig(smartcols) >= 2.32
BuildRequires:  systemd-rpm-macros
BuildRequires:  uthash-devel
%if %{with libcgroup}
BuildRequires:  pkgconfig(libcgroup)
%endif

%description
procd knows which processes belong to each job on a worker node, measures what
they use, and suspends or kills them together. It replaces HTCondor's
condor_procd, and also runs on its own. This package has the daemon and
procctl. Installing it starts nothing and does not reconfigure HTCondor.

%package libs
Summary:        Non-blocking client of the process family tracker

%description libs
The shared library through which programs talk to procd.

%package devel
Summary:        Header and manual of libprocd
Requires:       %{name}-libs%{?_isa} = %{version}-%{release}

%description devel
The header and manual of libprocd, the non-blocking client of procd.

%prep
%setup -q -n procd-%{version}

%build
%configure --disable-static --with-ncurses --with%{!?with_libcgroup:out}-libcgroup \
    --docdir=%{_docdir}/%{name} --with-systemdunitdir=%{_unitdir}
%make_build

%install
%make_install
rm %{buildroot}%{_libdir}/libprocd.la %{buildroot}%{_libdir}/procd/libprocd-condor.la

%check
%make_build check

# A service that is running is restarted by an upgrade, and keeps its jobs.
%post
%{?systemd_post:%systemd_post procd.service procd.socket}

%preun
%{?systemd_preun:%systemd_preun procd-metrics.timer procd.service procd.socket procd-jobs.service}

%postun
%{?systemd_postun_with_restart:%systemd_postun_with_restart procd.service}

%files
%config(noreplace) %{_sysconfdir}/procd.conf
%{_bindir}/procctl
%{_sbindir}/procd
%{_libdir}/procd/
%{_datadir}/procd/
%{_unitdir}/procd*
%{_unitdir}/condor.service.d/
%{_datadir}/bash-completion/
%{_mandir}/man[1578]/*
%doc %{_docdir}/%{name}/

%files libs
%{_libdir}/libprocd.so.*

%files devel
%{_includedir}/procd/
%{_libdir}/libprocd.so
%{_libdir}/pkgconfig/libprocd.pc
%{_mandir}/man3/*

%changelog
* Fri Dec 25 2026 The procd developers - 1.0.0-1
- First release.
