import java.net.*;
import java.net.http.*;

/** Calls each URL with Java's two clients as they come, which give a password only when they are asked for it. */
public class Calls {
  public static void main(String[] urls) throws Exception {
    Authenticator.setDefault(new Authenticator() {
      protected PasswordAuthentication getPasswordAuthentication() {
        return new PasswordAuthentication("shop", "open sesame".toCharArray());
      }
    });
    var client = HttpClient.newBuilder().authenticator(Authenticator.getDefault()).build();
    for (var url : urls) {
      var post = HttpRequest.newBuilder(URI.create(url)).header("Content-Type", "application/json");
      var request = post.POST(HttpRequest.BodyPublishers.ofString("\"tea\"")).build();
      System.out.println(client.send(request, HttpResponse.BodyHandlers.ofString()).body());
      System.out.println(new String(URI.create(url).toURL().openStream().readAllBytes()));
    }
  }
}
