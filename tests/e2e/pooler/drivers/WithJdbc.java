import java.sql.DriverManager;

/** Runs a statement in transactions, until it inserts nothing. The driver prepares it at its fifth use. */
final class WithJdbc {
  public static void main(String[] args) throws Exception {
    try (var connection = DriverManager.getConnection(args[0]);
        var insert = connection.prepareStatement(args[1])) {
      connection.setAutoCommit(false);
      insert.setString(1, "JDBC");
      while (insert.executeUpdate() > 0) {
        connection.commit();
        Thread.sleep(50);
      }
    }
  }
}
