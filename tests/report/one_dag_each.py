"""An auth manager whose users may read only the DAG that they are named after, and change nothing.

Run in a home's environment, it prints what the plugin answers each user at each path.
"""

import json
import sys

from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager

USERS = ("criteo_snapshot", "criteo_daily", "acme", "beta", "beta_eu", "another_dag")


class OneDagEach(SimpleAuthManager):
    def is_authorized_dag(self, *, method, user, access_entity=None, details=None):
        return method == "GET" and details.id == user.username


def main(*paths):
    from airflow.api_fastapi.app import init_auth_manager
    from airflow.api_fastapi.auth.managers.simple.user import SimpleAuthManagerUser
    from fastapi.testclient import TestClient

    from criteo_airflow.airflow.pages import app

    manager, answers = init_auth_manager(), {}
    for name in USERS:
        token = manager.generate_jwt(SimpleAuthManagerUser(username=name, role="viewer"))
        client = TestClient(app, headers={"Authorization": f"Bearer {token}"})
        answers[name] = [(reply.status_code, reply.text) for reply in map(client.get, paths)]
    print(json.dumps(answers))


if __name__ == "__main__":
    main(*sys.argv[1:])
