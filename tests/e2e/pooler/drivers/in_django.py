"""A test for Django's runner, which has to create a database for it."""

from django.db import connection
from django.test import TestCase


class InTestDatabase(TestCase):
    def test_it_has_a_database_of_its_own(self) -> None:
        with connection.cursor() as cursor:
            cursor.execute("select current_user, current_database()")
            user, database = cursor.fetchone()
        self.assertEqual(database, "test_app")
        print(user)
