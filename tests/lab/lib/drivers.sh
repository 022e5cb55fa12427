# shellcheck shell=bash
# PostgreSQL's drivers for Python, Node and Java, with their linters. The JDBC driver is Debian's.

PYTHON_DRIVERS=(
  'psycopg[binary]==3.3.*' 'asyncpg==0.31.*' 'pg8000==1.31.*' 'sqlalchemy[asyncio]==2.1.*' 'django==6.1.*'
  'dj-database-url==3.*' 'mypy==2.5.*'
)
NODE_DRIVERS=(pg@8.16.3 prisma@7.10.1 @prisma/client@7.10.1 @prisma/adapter-pg@7.10.1)

# install_drivers ENVIRONMENT SOURCES
install_drivers() {
  "$1/bin/pip" install --quiet --no-compile --root-user-action ignore "${PYTHON_DRIVERS[@]}"
  export PATH=$1/bin:$PATH
  # Prisma's scripts download its engine for migrations, and so does its CLI unless it is given one. A client needs none.
  npm install --silent --ignore-scripts --prefix "$1" "${NODE_DRIVERS[@]}"
  cp "$2/schema.prisma" "$1/"
  cd "$1" && CHECKPOINT_DISABLE=1 PRISMA_SCHEMA_ENGINE_BINARY=/bin/false node_modules/.bin/prisma generate --no-hints
}

# Prints the environment's directory.
cmd_drivers() {
  local env=$LAB/drivers-1 sources=$PROJECT/tests/e2e/pooler/drivers wanted="${PYTHON_DRIVERS[*]} ${NODE_DRIVERS[*]}"
  conda_env "$env" python=3.12 pip nodejs=22 openjdk=21 ruff=0.16 biome=2.4
  (
    flock 9
    if ! grep -qsxF "$wanted" "$env/.drivers"; then
      install_drivers "$env" "$sources"
      echo "$wanted" >"$env/.drivers"
    fi
    [ "$env/classes/WithJdbc.class" -nt "$sources/WithJdbc.java" ] ||
      "$env/bin/javac" -Xlint:all -Werror -d "$env/classes" "$sources/WithJdbc.java"
  ) 9>"$env.lock" >&2
  echo "$env"
}
