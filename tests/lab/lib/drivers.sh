# shellcheck shell=bash
# PostgreSQL's drivers for Python, Node and Java, with their linters. The JDBC driver is Debian's.

# Prints the environment's directory.
cmd_drivers() {
  local env=$LAB/drivers-1 source=$PROJECT/tests/e2e/pooler/drivers/WithJdbc.java
  conda_env "$env" python=3.12 pip nodejs=22 openjdk=21 ruff=0.16 biome=2.4
  if [ ! -e "$env/.drivers" ]; then
    "$env/bin/pip" install --quiet --root-user-action ignore 'psycopg[binary]==3.3.*' 'asyncpg==0.31.*' >&2
    PATH=$env/bin:$PATH npm install --silent --prefix "$env" pg@8.16.3 >&2
    touch "$env/.drivers"
  fi
  [ "$env/classes/WithJdbc.class" -nt "$source" ] || "$env/bin/javac" -Xlint:all -Werror -d "$env/classes" "$source"
  echo "$env"
}
