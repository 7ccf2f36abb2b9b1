#!/bin/sh
# A dagwire bundle for Python @VERSION@. `dagwire inspect` shows what it holds.
_dw_python=${DAGWIRE_PYTHON_@SUFFIX@:-$DAGWIRE_PYTHON} _dw_missing= _dw_child=
if [ -z "$_dw_python" ]; then
    _dw_find_python() {
        for _dw_python; do [ -f "$_dw_python" ] && [ -x "$_dw_python" ] && return; done
        _dw_python=
        return 1
    }
    IFS=:
    for _dw_directory in $PATH; do
        case $_dw_directory in
            # A shim is a slow script, which fails unless its version is selected.
            */pyenv/shims | */.pyenv/shims) _dw_find_python "$_dw_directory"/../versions/@VERSION@.*/bin/python@VERSION@ && break ;;
            /*) _dw_find_python "$_dw_directory/python@VERSION@" && break ;;
        esac
    done
    unset IFS
elif ! command -v "$_dw_python" >/dev/null; then
    _dw_missing=$_dw_python
    _dw_python=
fi
# Any Python version can report the mismatch to Airflow.
if [ -z "$_dw_python" ] && ! _dw_python=$(command -v python3); then
    echo "dagwire: this bundle needs Python @VERSION@, and none was found${_dw_missing:+ at $_dw_missing}. Put python@VERSION@ on the worker's PATH, or set DAGWIRE_PYTHON to its path." >&2
    exit 127
fi
# Shells other than bash drop variables whose names are not identifiers. Fork a child that blocks on a pipe, so that
# Python can read the original environment from the child's /proc entry. The here-document creates the pipe.
if [ -z "$BASH_VERSINFO" ] && [ /proc/self -ef /proc/$$ ]; then
    for _dw_pipe in 9 8 7 6 5 4 3; do
        [ -e /proc/self/fd/$_dw_pipe ] && continue
        eval "exec $_dw_pipe<<END
END
command exec $_dw_pipe<>/proc/self/fd/$_dw_pipe" || break
        (eval "exec </proc/self/fd/$_dw_pipe $_dw_pipe>&-"; read -r _dw_line) &
        _dw_child=$!
        break
    done
fi
# A host that has opened the bundle prepends an assignment to _dw_descriptor. Otherwise Python opens the path, which may
# by then be a build with another start script; if so, that script is run instead. Python may also set LC_CTYPE, which
# would keep the next interpreter out of its UTF-8 mode.
exec "$_dw_python" -IS -c '
import marshal, posix, sys
_, descriptor, child, pipe, ctype, MISSING_PYTHON, *sys.argv = sys.argv
ENVIRONMENT = dict(posix.environ)
if not ctype:
    ENVIRONMENT.pop(b"LC_CTYPE", None)
else:
    ENVIRONMENT[b"LC_CTYPE"] = ctype.encode(sys.getfilesystemencoding(), "surrogateescape")
if child:
    try:
        with open("/proc/" + child + "/environ", "rb", 0) as file:
            for entry in file.read().split(b"\0"):
                name, _, value = entry.partition(b"=")
                is_identifier = name.replace(b"_", b"a").isalnum() and not name[:1].isdigit()
                if name and not is_identifier or name in (b"IFS", b"LINENO", b"OPTIND", b"PPID"):
                    ENVIRONMENT[name] = value
        posix.write(int(pipe), b"\n")
        posix.close(int(pipe))
        posix.waitpid(int(child), 0)
    except OSError:
        pass
DESCRIPTOR = int(descriptor) if descriptor else posix.open(sys.argv[0], posix.O_RDONLY)
*HEAD, code = posix.pread(DESCRIPTOR, @HEAD_SIZE@, 0).split(b"\0", 3)
if HEAD and b"start script 2 for Python @VERSION@;" not in HEAD[0]:
    posix.execve("/bin/sh", ["/bin/sh"] + sys.argv, ENVIRONMENT)
exec(marshal.loads(code[4:]) if code[:4] == sys.modules["_frozen_importlib_external"].MAGIC_NUMBER else HEAD[2])
start_bundle()' "$_dw_descriptor" "$_dw_child" "$_dw_pipe" "$LC_CTYPE" "$_dw_missing" "$0" "$@"
exit 1
